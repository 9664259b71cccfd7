-- The jobs in `submitted`, given the same as `edited`, their `single_events` and `bulk_events`, and their folded `job_runs`.
--
-- In all folds, CASE stands in for FILTER, whose cost to DuckDB grows with the square of its uses.
WITH turns AS (
    SELECT position, "at", type, cluster, proc, waits, event_stays AS stays,
        event_exit_code AS exit_code, event_exit_signal AS exit_signal, event_earlier_exits AS earlier_exits
    FROM single_events
    WHERE elapsed_us IS NULL AND waits IS NOT true AND type <> 'run_closed'
    UNION ALL BY NAME
    SELECT position, "at", type, cluster, proc, reason, code, subcode, stays FROM bulk_events
    UNION ALL BY NAME
    SELECT position, "at", 'jobs_submitted' AS type, cluster, proc FROM submitted
), changes AS (
    SELECT *, lag(status) OVER story AS last_status, lag("at") OVER story AS last_status_since
    FROM (SELECT *, {new_status} AS status FROM turns)
    WINDOW story AS (PARTITION BY cluster, proc, status IS NULL ORDER BY position)
), stories AS (
    SELECT cluster, proc,
        -- Only jobs_held has the codes.
        arg_max(code, position) AS hold_code, arg_max(subcode, position) AS hold_subcode,
        arg_max(status, position) AS status,
        max(CASE WHEN changes.status IS NOT NULL THEN "at" END) AS status_since,
        arg_max(last_status, position) AS last_status,
        min(CASE WHEN type = 'job_completed' THEN "at" END) AS completed_at,
        min(CASE WHEN type = 'jobs_left_queue' OR NOT stays THEN position END) AS left_position,
        min(CASE WHEN type = 'jobs_left_queue' OR NOT stays THEN "at" END) AS left_at,
        sum(CASE WHEN type = 'exit_accepted' THEN 1 + coalesce(earlier_exits, 0) ELSE 0 END)::BIGINT AS exits,
        count(CASE WHEN type = 'jobs_held' THEN 1 END) AS holds,
        arg_max_null(exit_code, CASE WHEN type IN ('exit_accepted', 'job_completed') THEN position END) AS exit_code,
        arg_max_null(exit_signal, CASE WHEN type IN ('exit_accepted', 'job_completed') THEN position END) AS exit_signal,
        arg_max(CASE WHEN type = 'jobs_held' THEN reason END, position) AS hold_reason,
        arg_max(CASE WHEN type = 'jobs_released' THEN reason END, position) AS release_reason,
        arg_max(CASE WHEN type = 'jobs_removed' THEN reason END, position) AS remove_reason,
        sum(CASE WHEN changes.last_status = 'suspended' THEN epoch_us("at") - epoch_us(last_status_since) END)
            AS suspended_us
    FROM changes
    GROUP BY cluster, proc
), totals AS (
    SELECT cluster, proc, count(*) AS runs, count(CASE WHEN started THEN 1 END) AS starts, sum(checkpoints) AS checkpoints,
        arg_max(machine, run) AS machine, arg_max(slot, run) AS slot,
        arg_max(account, run) AS account, arg_max_null(gpus, run) AS gpus, arg_max_null(pool, run) AS pool,
        bool_or(owner IS NULL AND accepted_at IS NULL AND started) AS began_before_log,
        min(matched_at) AS first_matched_at, max(matched_at) AS matched_at,
        arg_max_null(started_at, run) AS started_at,
        sum(coalesce(lasted_us, epoch_us(closed_at) - epoch_us(matched_at))) AS run_time_us,
        sum(user_cpu_us) AS user_cpu_us, sum(system_cpu_us) AS system_cpu_us,
        max(peak_memory_kb) AS peak_memory_kb, max(peak_disk_kb) AS peak_disk_kb
    FROM job_runs
    GROUP BY cluster, proc
), joined AS (
    SELECT *, position AS submitted_position, "at" AS submitted_at,
        -- Only a job read from a user log has no owner. What that log does not record is unknown.
        if(owner IS NULL, NULL, 0) AS unstated
    FROM stories JOIN edited USING (cluster, proc) LEFT JOIN totals USING (cluster, proc)
)
SELECT cluster, proc, owner, status, exit_code, exit_signal,
    CASE WHEN status = 'completed' THEN exit_code IS NOT DISTINCT FROM coalesce(jobsuccessexitcode, 0) END
        AS succeeded,
    left_position IS NULL AS in_queue,
    cmd AS command, coalesce(arguments, args) AS arguments, jobbatchname AS batch_name,
    coalesce(jobprio, unstated) AS priority,
    requestcpus AS request_cpus, requestmemory AS request_memory_mb,
    requestdisk AS request_disk_kb, requestgpus AS request_gpus,
    submit_host, CASE WHEN owner IS NOT NULL OR json_exists(attributes, 'QDate') THEN submitted_at END AS submitted_at,
    status_since, last_status, completed_at, left_at,
    coalesce(runs, 0) AS runs, coalesce(starts, 0) AS starts, exits, holds,
    coalesce(checkpoints, 0)::BIGINT AS checkpoints,
    machine, slot, matched_at, started_at, first_matched_at,
    hold_code, hold_subcode, hold_reason, release_reason, remove_reason,
    if(began_before_log, NULL, coalesce(run_time_us, 0) / 1e6) AS run_time_s,
    coalesce(suspended_us, 0) / 1e6 AS suspended_s,
    coalesce(user_cpu_us, unstated) / 1e6 AS user_cpu_s, coalesce(system_cpu_us, unstated) / 1e6 AS system_cpu_s,
    coalesce(peak_memory_kb, unstated) AS peak_memory_kb, coalesce(peak_disk_kb, unstated) AS peak_disk_kb,
    workflow, dagnodename AS node, account, gpus, params, rerunof AS rerun_of, pool,
    description, attributes,
    submitted_position, left_position
FROM joined
