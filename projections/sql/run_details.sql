-- The chosen jobs' runs, in order. After `proc`, the columns are the fields of `RunFacts`.
WITH facts AS (
    SELECT cluster, proc, run, min("at") AS matched_at,
        min(event_cpus) AS cpus, min(event_memory_mb) AS memory_mb, min(event_disk_kb) AS disk_kb,
        coalesce(min(event_gpu_share), max(len(event_gpus))) AS gpus,
        min(CASE WHEN type = 'run_accepted' THEN "at" END) AS accepted_at,
        min(CASE WHEN type = 'run_staged' THEN "at" END) AS staged_at, max(event_input_bytes) AS input_bytes,
        min(CASE WHEN type = 'run_started' THEN "at" END) AS started_at,
        min(CASE WHEN type = 'run_started' THEN elapsed_us END) AS started_us,
        max(CASE WHEN user_cpu_us IS NOT NULL THEN elapsed_us END) AS measured_us,
        arg_max(user_cpu_us, position) AS user_us, arg_max(system_cpu_us, position) AS system_us,
        max(CASE WHEN type = 'checkpoint_accepted' THEN "at" END) AS checkpointed_at,
        count(CASE WHEN type = 'job_suspended' THEN 1 END) AS suspensions,
        -- Each freeze lasts until the next report that the run goes on, or else until its last report.
        sum(CASE type WHEN 'run_suspended' THEN max_us - elapsed_us WHEN 'run_continued' THEN elapsed_us - max_us END)
            AS frozen_us,
        arg_max(CASE WHEN type = 'eviction_asked' THEN event_by END, position) AS stopped_by,
        min(CASE WHEN is_final THEN "at" END) AS ended_at,
        bool_or(type = 'run_exited') AS has_exited, bool_or(is_final AND has_outbox) AS has_outputs,
        min(event_code) AS code, min(event_subcode) AS subcode,
        min(CASE WHEN type = 'outputs_landed' THEN "at" END) AS landed_at, min(event_output_bytes) AS output_bytes,
        min(CASE WHEN type = 'run_closed' THEN "at" END) AS closed_at, min(event_outcome) AS outcome,
        min(CASE WHEN type = 'run_closed' THEN reason END) AS reason, min(lasted_us) AS given_us
    FROM (
        SELECT *, type IN ({final_reports}) AS is_final, max(elapsed_us) OVER (PARTITION BY cluster, proc, run) AS max_us
        FROM store.parsed_events
        WHERE moves_run AND {chosen}
    )
    GROUP BY cluster, proc, run
)
SELECT cluster, proc, epoch_us(matched_at) / 1e6, cpus, memory_mb, disk_kb, coalesce(gpus, 0),
    epoch_us(accepted_at) / 1e6, epoch_us(staged_at) / 1e6, coalesce(input_bytes, 0), epoch_us(started_at) / 1e6,
    greatest(0, measured_us - started_us) / 1e6, coalesce(user_us, 0) / 1e6, coalesce(system_us, 0) / 1e6,
    epoch_us(checkpointed_at) / 1e6, suspensions, greatest(0, frozen_us) / 1e6, stopped_by,
    epoch_us(ended_at) / 1e6, has_exited, has_outputs, code, subcode,
    epoch_us(landed_at) / 1e6, coalesce(output_bytes, 0), epoch_us(closed_at) / 1e6, outcome, reason,
    greatest(0, coalesce(given_us, epoch_us(closed_at) - epoch_us(matched_at))) / 1e6
FROM facts
ORDER BY cluster, proc, run
