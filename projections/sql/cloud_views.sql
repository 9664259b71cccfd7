-- Clouds and VMs have few events, so they are folded from `events` when they are read.

CREATE OR REPLACE VIEW main.vms AS
WITH told AS MATERIALIZED (
    SELECT position, "at", type, data, data ->> 'cloud' AS cloud, data ->> 'vm' AS id
    FROM store.events
    WHERE writer = 'cloud'
), {vm_rates}, bills AS (
    -- Decimals add up to the same sum in any order.
    SELECT id, arg_max(price, position) AS price,
        sum(if(from_us IS NULL, 0, price * (next_us - since_us) / 3.6e9)::DECIMAL(28, 12))::DOUBLE AS cost
    FROM periods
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
