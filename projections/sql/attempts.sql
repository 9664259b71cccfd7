-- The latest attempt at each of the jobs that meet a condition. Only its owner can make another attempt at a job.
-- A node's attempts are its clusters, in its workflow and in those that go on from that one.
WITH chosen AS (
    SELECT {columns}, coalesce(rerun_of, cluster || '.' || proc) AS first_id
    FROM store.jobs
    WHERE {chosen} AND cluster NOT IN (SELECT workflow FROM store.workflow_events WHERE type = 'manager_started')
), later AS (
    SELECT {columns}, rerun_of AS first_id FROM store.jobs WHERE rerun_of IS NOT NULL
), every AS (
    FROM chosen
    UNION ALL
    FROM later SEMI JOIN chosen USING (owner, first_id) ANTI JOIN chosen USING (cluster, proc)
)
SELECT *, cluster || '.' || proc AS job,
    CASE WHEN succeeded THEN 'succeeded' WHEN NOT succeeded THEN 'failed' ELSE status END AS outcome,
    [if(rerun_of IS NULL, min(cluster) OVER work, TRY_CAST(split_part(first_id, '.', 1) AS INTEGER)),
        coalesce(TRY_CAST(split_part(first_id, '.', 2) AS INTEGER), proc)] AS first_place
FROM every
WINDOW work AS (PARTITION BY owner, coalesce({first_workflow} || ':' || node, first_id))
QUALIFY cluster = max(cluster) OVER work
