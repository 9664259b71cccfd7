-- Sums the daily usage from the day `first` until before the day `end`, by a `key`.
--
-- Each day's cost of a VM is shared by the cpu time that runs held on it. That of a day with no runs has no owner.
WITH daily AS MATERIALIZED (
    FROM (FROM memory.store.usage UNION ALL BY NAME FROM ({unsealed})) WHERE day >= {first} AND day < {end}
), told AS MATERIALIZED (
    SELECT position, "at", type, data, data ->> 'cloud' AS cloud, data ->> 'vm' AS id
    FROM memory.store.cloud_events
), {vm_rates}, costs AS MATERIALIZED (
    SELECT id AS machine, DATE '1970-01-01' + number::INTEGER AS day,
        sum((price * (least(next_us, (number + 1) * {day_us}) - greatest(since_us, number * {day_us})) / 3.6e9)::DECIMAL(28, 12))
            AS cost
    FROM (
        SELECT *, unnest(range(since_us // {day_us}, next_us // {day_us} + 1)) AS number
        FROM periods
        WHERE from_us IS NOT NULL
    )
    WHERE day >= {first} AND day < {end}
    GROUP BY id, number
), on_vms AS MATERIALIZED (
    SELECT day, owner, account, machine, cpu_us FROM daily SEMI JOIN costs USING (machine, day) WHERE cpu_us > 0
), charged AS (
    SELECT day, owner, account, machine,
        (cost * coalesce(cpu_us / sum(cpu_us) OVER (PARTITION BY machine, day), 1))::DECIMAL(28, 12) AS cost
    FROM costs LEFT JOIN on_vms USING (machine, day)
    WHERE costs.cost > 0
), sums AS (
    SELECT {key} AS name, coalesce(sum(COLUMNS('^runs$|_us$|_ms$|^cost$')), 0)
    FROM (FROM daily UNION ALL BY NAME FROM charged)
    GROUP BY name
)
SELECT name, runs::BIGINT AS runs, waiting_us / 3.6e9 AS waiting_hours,
    cpu_us / 3.6e9 AS cpu_hours, used_cpu_us / 3.6e9 AS used_cpu_hours,
    goodput_cpu_us / 3.6e9 AS goodput_cpu_hours, badput_cpu_us / 3.6e9 AS badput_cpu_hours,
    gpu_us / 3.6e9 AS gpu_hours, used_gpu_us / 3.6e9 AS used_gpu_hours,
    memory_mb_ms / 1024 / 3.6e6 AS memory_gb_hours, used_memory_mb_ms / 1024 / 3.6e6 AS used_memory_gb_hours,
    cost::DOUBLE AS cloud_cost
FROM sums
ORDER BY name NULLS LAST
