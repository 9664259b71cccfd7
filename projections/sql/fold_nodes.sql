-- The nodes in `workflow_events`. A nodes_reset makes a node as if it had never run.
WITH resets AS (
    SELECT workflow, node, max(position) AS reset_position
    FROM workflow_events
    WHERE type = 'nodes_reset'
    GROUP BY workflow, node
), moves AS (
    SELECT workflow, node, arg_max(status, position) AS status,
        arg_max_null(reason, position) FILTER (event.status IS NOT NULL) AS reason,
        count(*) FILTER (type = 'node_retried') AS retries,
        max(job_cluster) AS cluster,
        min("at") FILTER (type = 'nodes_readied') AS ready_at,
        min("at") FILTER (event.status IN ('pre', 'queued', 'post')) AS started_at,
        max("at") FILTER (event.status IN ('done', 'failed', 'stopped')) AS ended_at,
        max(position) FILTER (event.status IN ('done', 'failed', 'stopped')) AS ended_position
    FROM workflow_events AS event LEFT JOIN resets USING (workflow, node)
    WHERE node IS NOT NULL AND type <> 'graph_extended' AND position >= coalesce(reset_position, 0)
    GROUP BY workflow, node
)
SELECT workflow, node AS number, name, kind, coalesce(moves.status, defined.status) AS status, moves.reason,
    coalesce(retries, 0) AS retries, max_retries, category, priority, cluster, ready_at, started_at, ended_at,
    ended_position
FROM ({graph}) AS defined LEFT JOIN moves USING (workflow, node)
WHERE node IS NOT NULL
