-- The failed jobs that meet a condition, by cause. Reasons that differ only in numbers, paths or stderr are alike.
-- A workflow's manager fails for its nodes' sake, and a node's earlier tries no longer matter.
WITH failed AS (
    SELECT cluster, proc, runs, status,
        CASE status WHEN 'completed' THEN exit_code END AS exit_code,
        CASE status WHEN 'completed' THEN exit_signal END AS exit_signal,
        CASE status WHEN 'held' THEN hold_reason WHEN 'removed' THEN remove_reason END AS reason
    FROM store.jobs
    WHERE {chosen}
        AND cluster NOT IN (SELECT workflow FROM store.workflow_events WHERE type = 'manager_started')
        AND (workflow IS NULL OR cluster IN (SELECT max(cluster) FROM store.jobs WHERE workflow IS NOT NULL GROUP BY workflow, node))
)
SELECT status, exit_code, exit_signal, arg_min(reason, [cluster, proc]) AS reason, count(*) AS jobs,
    min([cluster, proc, runs], {runs}) AS last_runs
FROM failed
GROUP BY status, exit_code, exit_signal, regexp_replace(failed.reason, ', and its stderr ends: .*|\S*[/0-9]\S*', '', 'gs')
ORDER BY jobs DESC, last_runs[1]
LIMIT {limit}
