-- The nodes and sets of edges in `workflow_steps`. A workflow_loading voids those before it.
SELECT step.*
FROM workflow_steps AS step
JOIN (
    SELECT workflow, max(position) AS position FROM workflow_steps WHERE type = 'workflow_loading' GROUP BY workflow
) AS loading USING (workflow)
WHERE step.type = 'graph_extended' AND step.position > loading.position
