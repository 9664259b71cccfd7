-- Each machine as its events leave it, with what its live runs hold.
WITH latest AS (
    SELECT machine, arg_max(type, position) = 'machine_joined' AS present, max("at") AS since,
        arg_max_null(reason, position) AS absent_reason, arg_max(cpus, position) AS cpus,
        arg_max(memory_mb, position) AS memory_mb, arg_max(disk_kb, position) AS disk_kb,
        arg_max(gpus, position) AS gpus, arg_max(attributes, position) AS attributes,
        CASE WHEN starts_with(machine, 'link.') THEN arg_max(attributes, position) ->> 'LinkedPool' END AS pool
    FROM live.machine_events
    WHERE type IN ('machine_joined', 'machine_absent', 'machine_left')
    GROUP BY machine
    HAVING arg_max(type, position) <> 'machine_left'
), ruled AS (
    SELECT machine, arg_max(trusted, position) AS trusted,
        arg_max_null(reason, position) FILTER (type IN ('machine_drained', 'machine_undrained')) AS drain_reason
    FROM live.machine_events
    GROUP BY machine
), scopes AS (
    FROM live.machine_events
    WHERE type IN ('machine_quarantined', 'quarantine_lifted')
    QUALIFY position = max(position) OVER (PARTITION BY machine, owner, cluster)
), quarantined AS (
    SELECT machine, list(struct_pack(owner, cluster, reason) ORDER BY position) AS quarantines
    FROM scopes
    WHERE type = 'machine_quarantined'
    GROUP BY machine
), going AS (
    FROM live.runs WHERE outcome IS NULL AND holds_room
), loans AS (
    -- Cpus that a suspended run and the run it made way for both have are held once.
    SELECT machine, least(min(loan.borrowed_cpus), sum(lender.cpus)) AS cpus
    FROM (SELECT machine, cluster, proc, matched_at, borrowed_cpus, unnest(lenders) AS job FROM going) AS loan
    JOIN going AS lender USING (machine)
    WHERE lender.cluster = job[1] AND lender.proc = job[2] AND lender.matched_at <= loan.matched_at
    GROUP BY machine, loan.cluster, loan.proc
), lent AS (
    SELECT machine, sum(cpus) AS cpus FROM loans GROUP BY machine
), held AS (
    SELECT machine, count(*) AS runs, sum(cpus) AS cpus, sum(memory_mb) AS memory_mb, sum(disk_kb) AS disk_kb,
        sum(held_gpus::DECIMAL(18, 3)) AS gpus
    FROM going
    GROUP BY machine
)
SELECT machine, present, since, absent_reason, coalesce(held.runs, 0) AS live_runs,
    -- A link sets no limit of its own on memory or disk, and must not swell the pool's totals.
    latest.cpus, if(pool IS NULL, latest.memory_mb, coalesce(held.memory_mb, 0))::BIGINT AS memory_mb,
    if(pool IS NULL, latest.disk_kb, coalesce(held.disk_kb, 0))::BIGINT AS disk_kb,
    (coalesce(held.cpus, 0) - coalesce(lent.cpus, 0))::BIGINT AS held_cpus,
    coalesce(held.memory_mb, 0)::BIGINT AS held_memory_mb,
    coalesce(held.disk_kb, 0)::BIGINT AS held_disk_kb,
    latest.cpus - held_cpus AS free_cpus,
    if(pool IS NULL, latest.memory_mb - held_memory_mb, 0) AS free_memory_mb,
    if(pool IS NULL, latest.disk_kb - held_disk_kb, 0) AS free_disk_kb,
    attributes, latest.gpus, coalesce(held.gpus, 0)::DOUBLE AS held_gpus,
    (latest.gpus - coalesce(held.gpus, 0))::DOUBLE AS free_gpus,
    drain_reason, coalesce(quarantines, []) AS quarantines, coalesce(trusted, false) AS trusted, pool
FROM latest
JOIN ruled USING (machine)
LEFT JOIN quarantined USING (machine)
LEFT JOIN held USING (machine)
LEFT JOIN lent USING (machine)
