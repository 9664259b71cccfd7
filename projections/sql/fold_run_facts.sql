-- The runs in `single_events`, given their jobs as `submitted`: all about them but where their time went.
WITH facts AS (
    SELECT cluster, proc, run,
        min(CASE WHEN type = 'job_matched' THEN machine END) AS machine,
        bool_or(resumed AND type = 'job_matched') AS resumed,
        bool_or(type = 'slot_taken' OR type = 'job_matched' AND waits IS NULL) AS holds_room,
        -- Only job_matched has these, and only run_closed the next two.
        min(event_slot) AS slot, min(event_cpus) AS cpus, min(event_memory_mb) AS memory_mb, min(event_disk_kb) AS disk_kb,
        min(event_account) AS account, any_value(event_gpus) AS gpus, any_value(event_ports) AS ports,
        coalesce(min(event_gpu_share), max(len(event_gpus)), 0) AS held_gpus,
        min(event_borrowed_cpus) AS borrowed_cpus, any_value(event_lenders) AS lenders,
        min(event_pool) AS pool, arg_max(event_far_job, position) AS far_job,
        min(event_outcome) AS outcome,
        coalesce(bool_or(event_started), bool_or(type = 'run_started')) AS started,
        min(CASE WHEN type = 'run_closed' THEN reason END) AS reason,
        arg_max(CASE WHEN type = 'eviction_asked' THEN reason END, position) AS eviction_reason,
        min(CASE WHEN type = 'run_doubted' THEN reason END) AS doubt,
        sum(CASE WHEN type = 'leftovers_killed' THEN event_count END)::BIGINT AS leftovers_killed,
        bool_or(type = 'run_failed') AS could_not_go_on,
        bool_or(type = 'eviction_asked' AND event_by <> 'policy') AS was_told_to_stop,
        min("at") AS matched_at,
        min(CASE WHEN type = 'run_accepted' THEN "at" END) AS accepted_at,
        min(CASE WHEN type = 'run_staged' THEN "at" END) AS staged_at,
        min(CASE WHEN type = 'run_started' THEN "at" END) AS started_at,
        min(CASE WHEN type = 'run_closed' THEN "at" END) AS closed_at, min(lasted_us) AS lasted_us,
        count(CASE WHEN type = 'checkpoint_accepted' THEN 1 END) AS checkpoints,
        count(CASE WHEN type = 'checkpoint_failed' THEN 1 END) AS failed_checkpoints,
        max(CASE WHEN type = 'checkpoint_failed' THEN elapsed_us END)
            > coalesce(max(CASE WHEN type = 'checkpoint_accepted' THEN elapsed_us END), -1) AS last_checkpoint_failed,
        -- A rank's own exit comes before the one that it is given with the rest of its parallel job.
        arg_min_null(event_exit_code, exit_position) AS exit_code,
        arg_min_null(event_exit_signal, exit_position) AS exit_signal,
        arg_max(user_cpu_us, position) AS user_cpu_us,
        arg_max(system_cpu_us, position) AS system_cpu_us,
        arg_max(peak_memory_kb, position) AS peak_memory_kb,
        arg_max(peak_disk_kb, position) AS peak_disk_kb,
        arg_max(gpu_busy_us, position) AS gpu_busy_us,
        arg_max(peak_gpu_memory_kb, position) AS peak_gpu_memory_kb
    FROM (
        SELECT *, if(coalesce(event_exit_code, event_exit_signal) IS NULL, NULL, position) AS exit_position
        FROM single_events
    )
    WHERE moves_run
    GROUP BY cluster, proc, run
)
SELECT * EXCLUDE (unmeasured, could_not_go_on, was_told_to_stop, success_code) REPLACE (
        CASE WHEN started THEN coalesce(started_at, if(owner IS NULL, NULL, closed_at)) END AS started_at,
        coalesce(account, owner) AS account,
        coalesce(leftovers_killed, unmeasured) AS leftovers_killed,
        coalesce(user_cpu_us, unmeasured) AS user_cpu_us,
        coalesce(system_cpu_us, unmeasured) AS system_cpu_us,
        coalesce(peak_memory_kb, unmeasured) AS peak_memory_kb,
        coalesce(peak_disk_kb, unmeasured) AS peak_disk_kb
    ),
    CASE WHEN outcome IS NOT NULL THEN coalesce(
        could_not_go_on OR exit_signal IS NOT NULL OR exit_code <> success_code
            OR outcome IN ('held', 'removed') AND owner IS NOT NULL AND NOT was_told_to_stop,
        false
    ) END AS failed
FROM facts
-- Only a job read from a user log has no owner. There, what is not reported is unknown rather than nothing.
JOIN (
    SELECT cluster, proc, owner, workflow, dagnodename AS node, if(owner IS NULL, NULL, 0) AS unmeasured,
        coalesce(jobsuccessexitcode, 0) AS success_code
    FROM submitted
) USING (cluster, proc)
