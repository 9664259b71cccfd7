-- The nodes and sets of edges in `workflow_events`. A workflow_loading voids those before it.
SELECT event.*
FROM workflow_events AS event
JOIN (
    SELECT workflow, max(position) AS position FROM workflow_events WHERE type = 'workflow_loading' GROUP BY workflow
) AS loading USING (workflow)
WHERE event.type = 'graph_extended' AND event.position > loading.position
