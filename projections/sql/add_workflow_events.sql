INSERT INTO live.workflow_events BY NAME
WITH events AS MATERIALIZED (
    SELECT position, "at", type, cluster AS workflow, reason, data, unnest(from_json(data, '{
        "node": "INTEGER", "step": "BIGINT", "script": "VARCHAR", "first_node": "INTEGER",
        "for_node": {"workflow": "INTEGER", "node": "INTEGER"}
    }'))
    FROM arrived
    WHERE NOT names_one_job OR type = 'manager_started'
), graphs AS (
    SELECT position, "at", type, workflow, first_node, unnest(from_json(data, '{
        "edges": [[["INTEGER"]]],
        "nodes": [{
            "name": "VARCHAR", "kind": "VARCHAR", "category": "VARCHAR", "priority": "BIGINT",
            "retries": "BIGINT", "done": "BOOLEAN"
        }]
    }'))
    FROM events
    WHERE type = 'graph_extended'
), defined AS (
    SELECT position, "at", type, workflow, unnest(range(first_node, first_node + len(nodes))) AS node,
        unnest(nodes) AS it
    FROM graphs
), moved AS (
    SELECT position, "at", type, workflow, unnest((data -> 'nodes')::BIGINT[][]) AS span
    FROM events
    WHERE type IN ('nodes_readied', 'nodes_blocked', 'nodes_reset')
)
SELECT position, "at", type, workflow, reason, data
FROM events
WHERE type IN (
    'manager_started', 'workflow_loading', 'workflow_loaded', 'workflow_refused', 'workflow_paused',
    'workflow_resumed', 'workflow_stopping', 'workflow_ended'
)
UNION ALL BY NAME
SELECT position, "at", type, workflow, node, if(it.done, 'done', 'waiting') AS status, it.name AS name,
    coalesce(it.kind, 'job') AS kind, it.category AS category, coalesce(it.priority, 0) AS priority,
    coalesce(it.retries, 0) AS max_retries
FROM defined
UNION ALL BY NAME
SELECT position, "at", type, workflow, edge[1] AS parents, edge[2] AS children
FROM (SELECT position, "at", type, workflow, unnest(edges) AS edge FROM graphs)
UNION ALL BY NAME
SELECT position, "at", type, workflow, unnest(generate_series(span[1], span[2])) AS node,
    CASE type WHEN 'nodes_readied' THEN 'ready' WHEN 'nodes_blocked' THEN 'futile' ELSE 'waiting' END AS status
FROM moved
UNION ALL BY NAME
SELECT position, "at", type, workflow, node, step, reason, CASE type
        WHEN 'script_asked' THEN nullif(script, 'hold')
        WHEN 'node_prepared' THEN 'ready'
        WHEN 'node_put_back' THEN 'ready'
        WHEN 'node_retried' THEN 'ready'
        WHEN 'submission_asked' THEN 'queued'
        WHEN 'node_jobs_ended' THEN 'post'
        WHEN 'node_succeeded' THEN 'done'
        WHEN 'node_failed' THEN 'failed'
        WHEN 'node_stopped' THEN 'stopped'
    END AS status
FROM events
WHERE node IS NOT NULL
UNION ALL BY NAME
SELECT position, "at", type, for_node.workflow AS workflow, for_node.node AS node, events.workflow AS job_cluster
FROM events
WHERE for_node IS NOT NULL
