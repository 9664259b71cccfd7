-- The workflows in `workflow_events`.
WITH stories AS (
    SELECT workflow,
        min(data ->> 'owner') AS owner, min("at") AS started_at,
        min("at") FILTER (type = 'workflow_ended') AS ended_at,
        arg_max(data, position) FILTER (type = 'workflow_loaded') AS loaded,
        arg_max(data, position) FILTER (type = 'workflow_ended') AS ending,
        bool_or(type = 'workflow_stopping') AS is_stopping,
        arg_max(type = 'workflow_paused', position) FILTER (type IN ('workflow_paused', 'workflow_resumed'))
            AS is_paused,
        arg_max(reason, position) AS reason
    FROM workflow_events
    WHERE node IS NULL AND type <> 'graph_extended'
    GROUP BY workflow
), counts AS (
    SELECT workflow, count(*) AS nodes,
        count(*) FILTER (status = 'waiting') AS waiting,
        count(*) FILTER (status = 'ready') AS ready,
        count(*) FILTER (status = 'pre') AS pre,
        count(*) FILTER (status = 'queued') AS queued,
        count(*) FILTER (status = 'post') AS post,
        count(*) FILTER (status = 'done') AS done,
        count(*) FILTER (status = 'failed') AS failed,
        count(*) FILTER (status = 'futile') AS futile,
        count(*) FILTER (status = 'stopped') AS stopped
    FROM ({fold_nodes})
    WHERE kind <> 'service'
    GROUP BY workflow
), held AS (
    SELECT workflow, count(*) AS held_jobs FROM live.folded_jobs WHERE status = 'held' GROUP BY workflow
), held_managers AS (
    SELECT cluster AS workflow, true AS is_held, hold_reason FROM live.folded_jobs WHERE status = 'held' AND proc = 0
), parents AS (
    SELECT job_cluster AS workflow, event.workflow AS parent
    FROM store.workflow_events AS event
    WHERE type = 'cluster_reserved'
)
SELECT workflow AS id, owner, loaded ->> '$.dag_files[0]' AS dag_file,
    CASE
        WHEN ending IS NOT NULL THEN ending ->> 'outcome'
        WHEN is_held THEN 'held'
        WHEN loaded IS NULL THEN 'loading'
        WHEN is_stopping THEN 'stopping'
        WHEN is_paused THEN 'paused'
        ELSE 'running'
    END AS status,
    (ending ->> 'exit_code')::BIGINT AS exit_code, coalesce(reason, hold_reason) AS reason, started_at, ended_at,
    coalesce(COLUMNS(['nodes', 'waiting', 'ready', 'pre', 'queued', 'post']), 0),
    coalesce(COLUMNS(['done', 'failed', 'futile', 'stopped', 'held_jobs']), 0),
    (loaded ->> 'goal')::BIGINT AS goal, (loaded ->> 'continues')::INTEGER AS continues, parent
FROM stories
LEFT JOIN counts USING (workflow)
LEFT JOIN held USING (workflow)
LEFT JOIN held_managers USING (workflow)
LEFT JOIN parents USING (workflow)
