-- What follows from the tables in `live` and `store`, and from `kept.submitted`.

CREATE OR REPLACE VIEW store.events AS
SELECT position, "at", type, cluster, proc, run, machine, writer, occurred_at, type <> 'unreadable' AS valid, data
FROM store.parsed_events;

CREATE OR REPLACE VIEW store.job_events AS
SELECT position, "at", type, cluster, proc, run, machine, reason, waits FROM store.parsed_events WHERE names_one_job
UNION ALL BY NAME
SELECT position, "at", 'jobs_submitted' AS type, cluster, proc FROM store.submitted
UNION ALL BY NAME
SELECT position, "at", type, cluster, proc, reason FROM store.bulk_events WHERE type <> 'workflow_counted';

-- A job with no event but its submission is never folded, so a long idle queue costs nothing until it is read.
-- This is what fold_jobs.sql would give it.
CREATE OR REPLACE VIEW live.untouched_jobs AS
SELECT cluster, proc, owner, 'idle' AS status, true AS in_queue,
    cmd AS command, coalesce(arguments, args) AS arguments, jobbatchname AS batch_name,
    coalesce(jobprio, unstated) AS priority, requestcpus AS request_cpus, requestmemory AS request_memory_mb,
    requestdisk AS request_disk_kb, requestgpus AS request_gpus, submit_host,
    CASE WHEN owner IS NOT NULL OR json_exists(attributes, 'QDate') THEN "at" END AS submitted_at, "at" AS status_since,
    0 AS runs, 0 AS starts, 0 AS exits, 0 AS holds, 0 AS checkpoints, 0 AS run_time_s, 0 AS suspended_s,
    unstated AS user_cpu_s, unstated AS system_cpu_s, unstated AS peak_memory_kb, unstated AS peak_disk_kb,
    workflow, dagnodename AS node, params, rerunof AS rerun_of, description, attributes, position AS submitted_position
FROM (SELECT *, if(owner IS NULL, NULL, 0) AS unstated FROM kept.submitted)
ANTI JOIN live.folded_jobs USING (cluster, proc);

CREATE OR REPLACE VIEW live.jobs AS FROM live.folded_jobs UNION ALL BY NAME FROM live.untouched_jobs;
CREATE OR REPLACE VIEW store.jobs AS FROM store.folded_jobs UNION ALL BY NAME FROM live.untouched_jobs;
