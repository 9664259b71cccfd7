-- What some folded `runs` held and used on each day, in UTC. Whole numbers add up to the same sum in any order.
--
-- A run that spans midnight is shared among its days by its time in each. It is counted, with the wait before it,
-- on the first. An early match that never got its room held nothing.
WITH folded AS MATERIALIZED (FROM {runs} WHERE holds_room), moments AS MATERIALIZED (
    SELECT cluster, proc, run, position, "at", type
    FROM {events_schema}.parsed_events
    WHERE type IN ('job_matched', 'slot_taken', 'job_requeued') AND waits IS NOT true
), became_idle AS (
    FROM (
        SELECT cluster, proc, position, "at" FROM {events_schema}.submitted
        UNION ALL SELECT cluster, proc, position, "at" FROM {events_schema}.bulk_events WHERE type = 'jobs_released'
        UNION ALL SELECT cluster, proc, position, "at" FROM moments WHERE type = 'job_requeued'
    )
    SEMI JOIN folded USING (cluster, proc)
), began AS (
    FROM (
        SELECT cluster, proc, run, epoch_us("at") AS began_us,
            began_us - lag(began_us) OVER (PARTITION BY cluster, proc ORDER BY position) AS waited_us
        FROM (
            SELECT cluster, proc, run, position, "at" FROM moments WHERE type <> 'job_requeued'
            UNION ALL BY NAME FROM became_idle
        )
    )
    WHERE run IS NOT NULL
), days AS (
    SELECT *, (coalesce(wall_s, 0) * 1e6)::BIGINT AS wall_us,
        unnest(range(began_us // {day_us}, (began_us + greatest(wall_us - 1, 0)) // {day_us} + 1)) AS number
    FROM ({timed_runs}) JOIN began USING (cluster, proc, run)
), shares AS (
    SELECT *, number = began_us // {day_us} AS is_first,
        least(began_us + wall_us, (number + 1) * {day_us}) - greatest(began_us, number * {day_us}) AS held_us,
        if(wall_us = 0, 1, held_us / wall_us) AS share
    FROM days
), amounts AS (
    SELECT DATE '1970-01-01' + number::INTEGER AS day, owner, account, machine,
        is_first::BIGINT AS runs,
        if(is_first, waited_us, 0) AS waiting_us,
        held_us * cpus AS cpu_us,
        ((user_cpu_s + system_cpu_s) * share * 1e6)::BIGINT AS used_cpu_us,
        (goodput_s * cpus * share * 1e6)::BIGINT AS goodput_cpu_us,
        (badput_s * cpus * share * 1e6)::BIGINT AS badput_cpu_us,
        (gpu_s * share * 1e6)::BIGINT AS gpu_us,
        (gpu_busy_s * share * 1e6)::BIGINT AS used_gpu_us,
        (held_us / 1e3 * memory_mb)::BIGINT AS memory_mb_ms,
        (held_us / 1e3 * peak_memory_kb / 1024)::BIGINT AS used_memory_mb_ms
    FROM shares
)
SELECT day, owner, account, machine, sum(COLUMNS(* EXCLUDE (day, owner, account, machine)))::BIGINT
FROM amounts
GROUP BY day, owner, account, machine
