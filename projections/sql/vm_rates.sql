-- From the cloud service's events in `told`: each VM's life, and the `periods` in which it had one price.
lives AS (
    SELECT id, any_value(cloud) AS cloud, min(position) AS first_position,
        min(position) FILTER (type = 'vm_ended') AS end_position,
        arg_min(data, position) AS asked,
        CASE
            WHEN bool_or(type = 'vm_ended') THEN 'ended'
            WHEN bool_or(type = 'vm_destroying') THEN 'destroying'
            WHEN bool_or(type = 'vm_retiring') THEN 'retiring'
            WHEN bool_or(type = 'vm_joined') THEN 'running'
            WHEN bool_or(type = 'vm_started') THEN 'booting'
            ELSE 'requested'
        END AS state,
        any_value(data ->> 'provider_id') AS provider_id,
        arg_max((data ->> 'disk_kb')::BIGINT, position) AS disk_kb,
        min("at") AS requested_at,
        min("at") FILTER (type = 'vm_started') AS started_at,
        min("at") FILTER (type = 'vm_joined') AS joined_at,
        min("at") FILTER (type = 'vm_ended') AS ended_at,
        arg_max(data ->> 'cause', position) AS end_cause,
        arg_max(data ->> 'reason', position) AS reason,
        epoch_us(started_at) AS from_us,
        greatest(from_us, coalesce(epoch_us(ended_at), getvariable('now_us')::BIGINT)) AS until_us
    FROM told
    WHERE starts_with(type, 'vm_')
    GROUP BY id
), priced AS (
    SELECT position, "at", cloud, price.key AS vm_type, price.value AS price
    FROM (
        SELECT *, unnest(map_entries((data -> 'prices')::MAP(VARCHAR, DOUBLE))) AS price
        FROM told
        WHERE type = 'cloud_priced'
    )
), rates AS (
    SELECT id, first_position AS position, from_us AS since_us, from_us, until_us, (asked ->> 'price')::DOUBLE AS price
    FROM lives
    UNION ALL
    SELECT id, priced.position, greatest(from_us, epoch_us(priced."at")), from_us, until_us, priced.price
    FROM lives
    JOIN priced ON priced.cloud = lives.cloud AND priced.vm_type = (asked ->> 'vm_type')
        AND priced.position > first_position AND priced.position < coalesce(end_position, 2 ** 62)
    WHERE (asked ->> 'spot')::BOOLEAN
), periods AS (
    SELECT *, coalesce(lead(since_us) OVER (PARTITION BY id ORDER BY position), until_us) AS next_us FROM rates
)
