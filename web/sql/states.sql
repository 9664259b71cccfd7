-- A span for each status that a job had while it was in the queue.
WITH clusters AS (
    SELECT DISTINCT cluster, owner FROM jobs WHERE {chosen} AND (in_queue OR epoch(left_at) > {axis.start})
)
SELECT owner, status AS kind, 1 AS amount, epoch("at") AS since,
    epoch(lead("at") OVER (PARTITION BY cluster, proc ORDER BY position)) AS until
FROM job_events JOIN clusters USING (cluster)
WHERE status IS NOT NULL
QUALIFY status NOT IN ('completed', 'removed')
