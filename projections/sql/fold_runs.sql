-- The runs of the jobs in `steps`, given their `stretches`.
WITH times AS (
    SELECT cluster, proc, run,
        min(phase) FILTER (is_current) AS phase,
        min(counts_as) FILTER (is_current) AS open_counts_as,
        min(open_since) AS open_since,
        sum(if(counts_as = 'dispatch', length_us, 0))::BIGINT AS dispatch_us,
        sum(if(counts_as = 'transfer_in', length_us, 0))::BIGINT AS transfer_in_us,
        sum(if(counts_as = 'restart', length_us, 0))::BIGINT AS restart_us,
        sum(if(counts_as = 'goodput', length_us, 0))::BIGINT AS goodput_us,
        sum(if(counts_as = 'badput', length_us, 0))::BIGINT AS badput_us,
        sum(if(counts_as = 'checkpoint', length_us, 0))::BIGINT AS checkpoint_us,
        sum(if(counts_as = 'transfer_out', length_us, 0))::BIGINT AS transfer_out_us,
        sum(if(counts_as = 'suspended', length_us, 0))::BIGINT AS suspended_us,
        sum(if(counts_as = 'at_risk', length_us, 0))::BIGINT AS at_risk_us
    FROM stretches
    GROUP BY ALL
), facts AS (
    SELECT cluster, proc, run,
        min(machine) FILTER (type = 'job_matched') AS machine,
        bool_or(resumed AND type = 'job_matched') AS resumed,
        bool_or(type = 'slot_taken' OR type = 'job_matched' AND waits IS NULL) AS holds_room,
        -- Only job_matched has these, and only run_closed the next two.
        min(slot) AS slot, min(cpus) AS cpus, min(memory_mb) AS memory_mb, min(disk_kb) AS disk_kb,
        min(account) AS account, any_value(gpus) AS gpus, any_value(ports) AS ports,
        min(borrowed_cpus) AS borrowed_cpus, any_value(lenders) AS lenders,
        min(outcome) AS outcome,
        coalesce(bool_or(started), bool_or(type = 'run_started')) AS started,
        min(reason) FILTER (type = 'run_closed') AS reason,
        arg_max(reason, position) FILTER (type = 'eviction_asked') AS eviction_reason,
        min(reason) FILTER (type = 'run_doubted') AS doubt,
        sum(leftovers)::BIGINT AS leftovers_killed,
        min("at") AS matched_at,
        min("at") FILTER (type = 'run_accepted') AS accepted_at,
        min("at") FILTER (type = 'run_staged') AS staged_at,
        min("at") FILTER (type = 'run_started') AS started_at,
        min("at") FILTER (type = 'run_closed') AS closed_at,
        count(*) FILTER (type = 'checkpoint_accepted') AS checkpoints,
        count(*) FILTER (type = 'checkpoint_failed') AS failed_checkpoints,
        max(elapsed_us) FILTER (type = 'checkpoint_failed')
            > coalesce(max(elapsed_us) FILTER (type = 'checkpoint_accepted'), -1) AS last_checkpoint_failed,
        -- A rank's own exit comes before the one that it is given with the rest of its parallel job.
        arg_min_null(exit_code, position) FILTER (coalesce(exit_code, exit_signal) IS NOT NULL) AS exit_code,
        arg_min_null(exit_signal, position) FILTER (coalesce(exit_code, exit_signal) IS NOT NULL) AS exit_signal,
        arg_max(user_cpu_us, position) AS user_cpu_us,
        arg_max(system_cpu_us, position) AS system_cpu_us,
        arg_max(peak_memory_kb, position) AS peak_memory_kb,
        arg_max(peak_disk_kb, position) AS peak_disk_kb
    FROM steps
    WHERE moves_run
    GROUP BY ALL
)
SELECT * EXCLUDE (last_checkpoint_failed, unmeasured) REPLACE (
        CASE WHEN started THEN coalesce(started_at, if(owner IS NULL, NULL, closed_at)) END AS started_at,
        coalesce(account, owner) AS account,
        coalesce(leftovers_killed, unmeasured) AS leftovers_killed,
        coalesce(user_cpu_us, unmeasured) AS user_cpu_us,
        coalesce(system_cpu_us, unmeasured) AS system_cpu_us,
        coalesce(peak_memory_kb, unmeasured) AS peak_memory_kb,
        coalesce(peak_disk_kb, unmeasured) AS peak_disk_kb
    ),
    CASE WHEN badput_us > 0 THEN
        CASE WHEN last_checkpoint_failed THEN 'checkpoint failed' WHEN doubt IS NOT NULL THEN 'doubted' ELSE outcome END
    END AS badput_cause
FROM facts
JOIN times USING (cluster, proc, run)
-- Only a job read from a user log has no owner. There, what is not reported is unknown rather than nothing.
JOIN (
    SELECT cluster, proc, owner, workflow, node, if(owner IS NULL, NULL, 0) AS unmeasured
    FROM steps
    WHERE type = 'jobs_submitted'
) USING (cluster, proc)
