-- The jobs in `steps`, given their folded `job_runs`.
WITH statuses AS (
    SELECT *, {new_status} AS status
    FROM steps
    WHERE elapsed_us IS NULL
), changes AS (
    SELECT *, lag(status IGNORE NULLS) OVER story AS last_status,
        lag(CASE WHEN status IS NOT NULL THEN "at" END IGNORE NULLS) OVER story AS last_status_since
    FROM statuses
    WINDOW story AS (PARTITION BY cluster, proc ORDER BY position)
), stories AS (
    SELECT cluster, proc,
        -- Only jobs_submitted has these five, and only jobs_held the codes.
        min(owner) AS owner, min(submit_host) AS submit_host, min(description) AS description,
        min(workflow) AS workflow, min(node) AS node,
        arg_max(code, position) AS hold_code, arg_max(subcode, position) AS hold_subcode,
        min(position) FILTER (type = 'jobs_submitted') AS submitted_position,
        min("at") FILTER (type = 'jobs_submitted') AS submitted_at,
        arg_max(status, position) AS status,
        max("at") FILTER (changes.status IS NOT NULL) AS status_since,
        arg_max(last_status, position) FILTER (changes.status IS NOT NULL) AS last_status,
        min("at") FILTER (type = 'job_completed') AS completed_at,
        min(position) FILTER (type = 'jobs_left_queue' OR NOT stays) AS left_position,
        min("at") FILTER (type = 'jobs_left_queue' OR NOT stays) AS left_at,
        count(*) FILTER (type = 'exit_accepted') AS exits,
        count(*) FILTER (type = 'jobs_held') AS holds,
        arg_max_null(exit_code, position) FILTER (type IN ('exit_accepted', 'job_completed')) AS exit_code,
        arg_max_null(exit_signal, position) FILTER (type IN ('exit_accepted', 'job_completed')) AS exit_signal,
        arg_max(reason, position) FILTER (type = 'jobs_held') AS hold_reason,
        arg_max(reason, position) FILTER (type = 'jobs_released') AS release_reason,
        arg_max(reason, position) FILTER (type = 'jobs_removed') AS remove_reason,
        sum(epoch_us("at") - epoch_us(last_status_since))
            FILTER (changes.status IS NOT NULL AND changes.last_status = 'suspended') AS suspended_us,
        arg_min(attributes, position) AS attributes,
        arg_min(known, position) AS known
    FROM changes
    GROUP BY cluster, proc
    -- A late report may name a job that is sealed, or that never was.
    HAVING submitted_position IS NOT NULL
), edits AS (
    SELECT cluster, proc,
        list_reduce(list(attributes ORDER BY position), lambda old, new: json_merge_patch(old, new)) AS edited,
        list_reduce(list(known ORDER BY position), lambda old, new: json_merge_patch(old, new)) AS known_edited
    FROM steps
    WHERE type IN ('jobs_edited', 'workflow_counted')
    GROUP BY cluster, proc
), totals AS (
    SELECT cluster, proc, count(*) AS runs, count(*) FILTER (started) AS starts, sum(checkpoints) AS checkpoints,
        arg_max(machine, run) AS machine, arg_max(slot, run) AS slot,
        arg_max(account, run) AS account, arg_max_null(gpus, run) AS gpus,
        bool_or(owner IS NULL AND accepted_at IS NULL AND started) AS began_before_log,
        min(matched_at) AS first_matched_at, max(matched_at) AS matched_at,
        arg_max_null(started_at, run) AS started_at,
        sum(epoch_us(closed_at) - epoch_us(matched_at)) AS run_time_us,
        sum(user_cpu_us) AS user_cpu_us, sum(system_cpu_us) AS system_cpu_us,
        max(peak_memory_kb) AS peak_memory_kb, max(peak_disk_kb) AS peak_disk_kb
    FROM job_runs
    GROUP BY cluster, proc
), joined AS (
    SELECT *, from_json(if(edited IS NULL, known, json_merge_patch(known, known_edited)), '{
        "cmd": "VARCHAR", "arguments": "VARCHAR", "args": "VARCHAR", "jobbatchname": "VARCHAR",
        "jobprio": "BIGINT", "jobsuccessexitcode": "BIGINT", "requestcpus": "BIGINT",
        "requestmemory": "BIGINT", "requestdisk": "BIGINT", "requestgpus": "BIGINT"
    }') AS ad,
    -- Only a job read from a user log has no owner. What that log does not record is unknown.
    if(owner IS NULL, NULL, 0) AS unstated
    FROM stories LEFT JOIN edits USING (cluster, proc) LEFT JOIN totals USING (cluster, proc)
)
SELECT cluster, proc, owner, status, exit_code, exit_signal,
    CASE WHEN status = 'completed' THEN exit_code IS NOT DISTINCT FROM coalesce(ad.jobsuccessexitcode, 0) END
        AS succeeded,
    left_position IS NULL AS in_queue,
    ad.cmd AS command, coalesce(ad.arguments, ad.args) AS arguments, ad.jobbatchname AS batch_name,
    coalesce(ad.jobprio, unstated) AS priority,
    ad.requestcpus AS request_cpus, ad.requestmemory AS request_memory_mb,
    ad.requestdisk AS request_disk_kb, ad.requestgpus AS request_gpus,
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
    workflow, node, account, gpus,
    description, if(edited IS NULL, attributes, json_merge_patch(attributes, edited)) AS attributes,
    submitted_position, left_position
FROM joined
