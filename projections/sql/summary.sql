-- Counts the `jobs` that are `chosen`, whose submissions are in `schema`.
WITH counts AS (
    SELECT cluster, owner, batch_name, arg_min_null(command, proc) AS command, min(submitted_at) AS submitted_at,
        min(proc) AS first_proc, max(proc) AS last_proc, count(*) AS jobs,
        count(CASE WHEN status = 'idle' THEN 1 END) AS idle,
        count(CASE WHEN status = 'running' THEN 1 END) AS running,
        count(CASE WHEN status = 'suspended' THEN 1 END) AS suspended,
        count(CASE WHEN status = 'held' THEN 1 END) AS held,
        count(CASE WHEN status = 'completed' THEN 1 END) AS completed,
        count(CASE WHEN status = 'removed' THEN 1 END) AS removed,
        count(CASE WHEN job.succeeded THEN 1 END) AS succeeded,
        count(CASE WHEN NOT job.succeeded THEN 1 END) AS failed
    FROM {jobs} AS job
    WHERE {chosen}
    GROUP BY cluster, owner, batch_name
), sizes AS (
    SELECT cluster, sum(CASE WHEN type = 'jobs_submitted' THEN count END) AS cluster_submitted,
        if(
            bool_or(type = 'submission_abandoned'), cluster_submitted, sum(CASE WHEN type = 'jobs_described' THEN count END)
        ) AS cluster_size
    FROM {schema}.submissions
    GROUP BY cluster
)
FROM counts JOIN sizes USING (cluster)
ORDER BY cluster, first_proc
