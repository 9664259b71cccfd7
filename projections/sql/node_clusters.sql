-- The clusters that the chosen workflows submitted, and those that their sub-DAGs did.
WITH RECURSIVE submitted AS NOT MATERIALIZED (
    SELECT workflow AS cluster, 0 AS proc, job_cluster FROM store.workflow_events WHERE type = 'cluster_reserved'
), below AS (
    SELECT job_cluster FROM submitted WHERE {chosen}
    UNION ALL
    SELECT submitted.job_cluster FROM submitted JOIN below ON submitted.cluster = below.job_cluster
)
FROM below
