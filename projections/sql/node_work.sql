-- When each node in `workflow_events` had a script, a job or a sub-DAG at work. NULL ends what still is.
WITH clusters AS (
    SELECT node AS number, job_cluster AS cluster FROM workflow_events WHERE type = 'cluster_reserved'
)
SELECT node, epoch(min("at")), epoch(max("at") FILTER (type = 'script_ended'))
FROM workflow_events
WHERE type IN ('script_asked', 'script_ended')
GROUP BY node, step
UNION ALL
SELECT number, epoch(matched_at), epoch(closed_at) FROM store.runs JOIN clusters USING (cluster)
UNION ALL
SELECT number, epoch(min("at")), epoch(max("at") FILTER (type = 'workflow_ended'))
FROM store.workflow_events JOIN clusters ON workflow = cluster
WHERE type IN ('manager_started', 'workflow_ended')
GROUP BY number, cluster
ORDER BY 1, 2
