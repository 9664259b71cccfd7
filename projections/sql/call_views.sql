-- Calls are folded from the scheduler's events about them, when they are read. An event names a batch of calls.
CREATE OR REPLACE VIEW main.calls AS
WITH batches AS MATERIALIZED (
    SELECT position, "at", type, unnest(from_json(data, '{
        "executor": "BIGINT", "owner": "VARCHAR", "name": "VARCHAR", "first": "BIGINT", "functions": ["VARCHAR"],
        "items": ["BIGINT"], "calls": ["BIGINT"], "worker": ["BIGINT"], "outcome": "VARCHAR", "reason": "VARCHAR",
        "seconds": ["DOUBLE"], "is_retry": "BOOLEAN"
    }'))
    FROM store.events
    WHERE type IN ('executor_opened', 'calls_submitted', 'calls_started', 'calls_requeued', 'calls_ended')
), submitted AS (
    SELECT executor, owner, "at" AS submitted_at, functions[1] AS only_function,
        unnest(range("first", "first" + len(items))) AS "call", unnest(functions[:len(items)]) AS own_function
    FROM batches WHERE type = 'calls_submitted'
), steps AS (
    SELECT executor, position, "at", type, worker, outcome, reason, is_retry,
        unnest(calls) AS "call", unnest(seconds) AS duration_s
    FROM batches WHERE calls IS NOT NULL
), stories AS (
    SELECT executor, "call", arg_max(type, position) AS last_type, any_value(outcome) AS outcome,
        arg_max(worker, position) AS worker, arg_max_null(reason, position) AS reason,
        count(*) FILTER (is_retry) AS retries, any_value(duration_s) AS duration_s,
        max("at") FILTER (type = 'calls_started') AS started_at, max("at") FILTER (type = 'calls_ended') AS ended_at
    FROM steps
    GROUP BY executor, "call"
)
SELECT executor, name, owner, "call", coalesce(own_function, only_function) AS "function",
    coalesce(outcome, if(last_type = 'calls_started', 'running', 'waiting')) AS status, reason,
    worker[1] AS cluster, worker[2] AS proc, worker[3] AS run, coalesce(retries, 0) AS retries,
    submitted_at, started_at, ended_at, duration_s
FROM submitted
JOIN (SELECT DISTINCT executor, name FROM batches WHERE type = 'executor_opened') USING (executor)
LEFT JOIN stories USING (executor, "call");
