-- Gives the jobs that were just described their parameters. A table may have thousands of columns, so its cells
-- become rows: unnesting them side by side would cost the square of that. With one thread, they stay in order.
WITH columns AS (
    SELECT position, (data ->> 'first_proc')::INTEGER AS first_proc,
        unnest(map_entries((data -> 'params')::MAP(VARCHAR, JSON[]))) AS it
    FROM arrived
    WHERE type = 'jobs_described'
), cells AS (
    SELECT position, to_json(it.key) || ':' AS label, unnest(it.value) AS cell,
        unnest(range(first_proc, first_proc + len(it.value))) AS proc
    FROM columns
)
UPDATE live.described AS job SET params = found.params
FROM (SELECT position, proc, '{' || string_agg(label || cell, ',') || '}' AS params FROM cells GROUP BY position, proc) AS found
WHERE job.description = found.position AND job.proc = found.proc
