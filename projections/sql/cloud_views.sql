-- Clouds and VMs have few events, so they are folded from `events` when they are read.

CREATE OR REPLACE VIEW main.vms AS
WITH told AS MATERIALIZED (
    SELECT position, "at", type, data, data ->> 'cloud' AS cloud, data ->> 'vm' AS id
    FROM store.events
    WHERE writer = 'cloud'
), lives AS (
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
), bills AS (
    -- Decimals add up to the same sum in any order.
    SELECT id, arg_max(price, position) AS price,
        sum(if(from_us IS NULL, 0, price * (next_us - since_us) / 3.6e9)::DECIMAL(28, 12))::DOUBLE AS cost
    FROM (SELECT *, coalesce(lead(since_us) OVER (PARTITION BY id ORDER BY position), until_us) AS next_us FROM rates)
    GROUP BY id
), work AS (
    SELECT machine AS id, count(*) AS runs, count(*) FILTER (outcome IS NULL) AS live_runs,
        sum(goodput_s::DECIMAL(18, 6))::DOUBLE AS goodput_s, sum(badput_s::DECIMAL(18, 6))::DOUBLE AS badput_s,
        sum((goodput_s * cpus)::DECIMAL(28, 6))::DOUBLE / 3600 AS goodput_cpu_hours
    FROM main.runs
    WHERE machine IN (SELECT id FROM lives)
    GROUP BY machine
)
SELECT id, cloud, state, asked ->> 'vm_type' AS vm_type, asked ->> 'image' AS image, provider_id,
    (asked ->> 'spot')::BOOLEAN AS spot, (asked ->> 'cpus')::BIGINT AS cpus,
    (asked ->> 'memory_mb')::BIGINT AS memory_mb, disk_kb, (asked ->> 'gpus')::BIGINT AS gpus,
    requested_at, started_at, joined_at, ended_at, end_cause, reason,
    price, coalesce((until_us - from_us) / 3.6e9, 0) AS hours, cost,
    coalesce(runs, 0) AS runs, coalesce(live_runs, 0) AS live_runs,
    coalesce(goodput_s, 0) AS goodput_s, coalesce(badput_s, 0) AS badput_s,
    coalesce(goodput_cpu_hours, 0) AS goodput_cpu_hours
FROM lives JOIN bills USING (id) LEFT JOIN work USING (id);

CREATE OR REPLACE VIEW main.clouds AS
WITH told AS MATERIALIZED (
    SELECT position, type, data, data ->> 'cloud' AS cloud, (data ->> 'max_vms')::BIGINT AS max_vms
    FROM store.events
    WHERE writer = 'cloud' AND starts_with(type, 'cloud_')
), quotas AS (
    -- The newer stands: a change of the settings' quota, or an administrator's.
    SELECT cloud, arg_max_null(max_vms, position) AS max_vms
    FROM (
        FROM told
        WHERE type IN ('cloud_configured', 'cloud_quota_set')
        QUALIFY type = 'cloud_quota_set'
            OR max_vms IS DISTINCT FROM lag(max_vms) OVER (PARTITION BY cloud, type ORDER BY position)
    )
    GROUP BY cloud
), latest AS (
    SELECT cloud, arg_max(data, position) FILTER (type = 'cloud_configured') AS settings,
        arg_max(type = 'cloud_configured', position) FILTER (type IN ('cloud_configured', 'cloud_removed'))
            AS configured,
        arg_max(data, position) FILTER (type IN ('cloud_enabled', 'cloud_disabled')) AS switch,
        max(position) FILTER (type IN ('cloud_enabled', 'cloud_configured')) AS forgiven_position
    FROM told
    GROUP BY cloud
), back_offs AS (
    SELECT cloud, max(until_us) AS until_us, arg_max(data ->> 'reason', (until_us, position)) AS reason
    FROM (SELECT *, ((data ->> 'until')::DOUBLE * 1e6)::BIGINT AS until_us FROM told WHERE type = 'cloud_backed_off')
    JOIN latest USING (cloud)
    WHERE position > forgiven_position AND until_us > getvariable('now_us')::BIGINT
    GROUP BY cloud
), held AS (
    SELECT cloud, count(*) FILTER (is_live) AS vms, count(*) FILTER (state IN ('requested', 'booting')) AS booting_vms,
        sum(cpus) FILTER (is_live) AS cpus, sum(memory_mb) FILTER (is_live) AS memory_mb,
        sum(disk_kb) FILTER (is_live) AS disk_kb, sum(price::DECIMAL(28, 12)) FILTER (is_live) AS price,
        sum(hours::DECIMAL(28, 12)) AS vm_hours, sum((hours * cpus)::DECIMAL(28, 12)) AS cpu_hours,
        sum(cost::DECIMAL(28, 12)) AS cost, sum(runs) AS runs,
        sum(goodput_s::DECIMAL(28, 6)) AS goodput_s, sum(badput_s::DECIMAL(28, 6)) AS badput_s,
        sum(goodput_cpu_hours::DECIMAL(28, 12)) AS goodput_cpu_hours
    FROM (SELECT *, state <> 'ended' AS is_live FROM main.vms)
    GROUP BY cloud
)
SELECT cloud, settings ->> 'driver' AS driver,
    configured AND (switch ->> 'type') IS DISTINCT FROM 'cloud_disabled' AS enabled, configured,
    switch ->> 'reason' AS disabled_reason, (settings ->> 'priority')::BIGINT AS priority,
    (settings -> 'aliases')::VARCHAR[] AS aliases,
    coalesce(vms, 0) AS vms, coalesce(booting_vms, 0) AS booting_vms,
    coalesce(quotas.max_vms, (settings ->> 'max_vms')::BIGINT) AS max_vms,
    coalesce(cpus, 0)::BIGINT AS cpus, (settings ->> 'max_cpus')::BIGINT AS max_cpus,
    coalesce(memory_mb, 0)::BIGINT AS memory_mb, (settings ->> 'max_memory_mb')::BIGINT AS max_memory_mb,
    coalesce(disk_kb, 0)::BIGINT AS disk_kb, coalesce(price, 0)::DOUBLE AS price,
    make_timestamptz(until_us) AS backed_off_until, back_offs.reason AS back_off_reason,
    coalesce(vm_hours, 0)::DOUBLE AS vm_hours, coalesce(cpu_hours, 0)::DOUBLE AS cpu_hours,
    coalesce(cost, 0)::DOUBLE AS cost, coalesce(runs, 0)::BIGINT AS runs,
    coalesce(goodput_s, 0)::DOUBLE AS goodput_s, coalesce(badput_s, 0)::DOUBLE AS badput_s,
    coalesce(goodput_cpu_hours, 0)::DOUBLE AS goodput_cpu_hours
FROM latest JOIN quotas USING (cloud) LEFT JOIN back_offs USING (cloud) LEFT JOIN held USING (cloud);
