INSERT INTO live.submissions
WITH events AS (
    SELECT position, type, cluster, unnest(from_json(data, '{
        "first_proc": "INTEGER", "count": "BIGINT", "procs": [["BIGINT"]], "owner": "VARCHAR",
        "submit_host": "VARCHAR", "for_node": {"workflow": "INTEGER"}, "shared": "JSON"
    }'))
    FROM arrived
    WHERE type IN ('cluster_reserved', 'jobs_described', 'jobs_submitted', 'submission_abandoned')
)
SELECT position, type, cluster, first_proc, coalesce(count, list_sum([span[2] - span[1] + 1 FOR span IN procs])),
    owner, submit_host, for_node.workflow, shared
FROM events
