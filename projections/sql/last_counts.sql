-- A manager job's row for the last workflow_counted among `counted`. It replaces all the earlier ones.
SELECT position, "at", type, cluster, 0 AS proc, data -> 'attributes' AS attributes, '{}'::JSON AS known
FROM counted
WHERE position IN (SELECT max(position) FROM counted GROUP BY cluster)
