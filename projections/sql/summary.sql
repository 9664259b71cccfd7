-- Counts the `chosen` jobs, given the `submissions` of their clusters.
WITH counts AS (
    SELECT cluster, owner, batch_name, arg_min_null(command, proc) AS command, min(submitted_at) AS submitted_at,
        min(proc) AS first_proc, max(proc) AS last_proc, count(*) AS jobs,
        count(*) FILTER (status = 'idle') AS idle,
        count(*) FILTER (status = 'running') AS running,
        count(*) FILTER (status = 'suspended') AS suspended,
        count(*) FILTER (status = 'held') AS held,
        count(*) FILTER (status = 'completed') AS completed,
        count(*) FILTER (status = 'removed') AS removed,
        count(*) FILTER (chosen.succeeded) AS succeeded,
        count(*) FILTER (NOT chosen.succeeded) AS failed
    FROM chosen
    GROUP BY cluster, owner, batch_name
), sizes AS (
    SELECT cluster, sum(count) FILTER (type = 'jobs_submitted') AS cluster_submitted,
        if(
            bool_or(type = 'submission_abandoned'), cluster_submitted, sum(count) FILTER (type = 'jobs_described')
        ) AS cluster_size
    FROM submissions
    GROUP BY cluster
)
FROM counts JOIN sizes USING (cluster)
ORDER BY cluster, first_proc
