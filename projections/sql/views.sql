-- The tables that users see. Their columns are a promise; ../tables.py describes them.

CREATE OR REPLACE VIEW main.events AS FROM store.events;

CREATE OR REPLACE VIEW main.job_events AS
SELECT position, "at", type, cluster, proc, run, machine, reason, ({new_status}) AS status
FROM store.job_events;

CREATE OR REPLACE VIEW main.jobs AS
SELECT job.* EXCLUDE (description, attributes, submitted_position, left_position),
    json_merge_patch(part.shared, job.attributes) AS ad
FROM store.jobs AS job LEFT JOIN store.submissions AS part ON part.position = job.description;

CREATE OR REPLACE VIEW main.runs AS WITH folded AS (FROM store.runs) FROM ({timed_runs});

CREATE OR REPLACE VIEW main.metrics AS
SELECT cluster, proc, run, position, "at", elapsed_us / 1e6 AS elapsed_s,
    unnest(map_keys(numbers)) AS name, unnest(map_values(numbers)) AS value
FROM (
    SELECT *, (data -> 'metrics')::MAP(VARCHAR, DOUBLE) AS numbers
    FROM store.parsed_events
    WHERE type = 'metrics_reported' AND moves_run
);

CREATE OR REPLACE VIEW main.machines AS FROM ({machines});

CREATE OR REPLACE VIEW main.phases AS
WITH single_events AS NOT MATERIALIZED (FROM store.parsed_events), intervals AS (
    SELECT *, length_us + greatest(0, getvariable('now_us')::BIGINT - epoch_us(open_since)) AS whole_us,
        counts_as IS DISTINCT FROM lag(counts_as) OVER story AS is_new
    FROM ({fold_intervals})
    WINDOW story AS (PARTITION BY cluster, proc, run ORDER BY position)
), numbered AS (
    SELECT *, count(*) FILTER (is_new) OVER story AS number, sum(whole_us) OVER story - whole_us AS offset_us
    FROM intervals
    WINDOW story AS (PARTITION BY cluster, proc, run ORDER BY position)
)
SELECT cluster, proc, run, number, phase, counts_as, min(position) AS position,
    min(offset_us) / 1e6 AS offset_s, sum(whole_us) / 1e6 AS duration_s
FROM numbered
-- A user log does not record a dispatch.
WHERE phase <> 'dispatch' OR (cluster, proc) NOT IN (SELECT cluster, proc FROM store.jobs WHERE owner IS NULL)
GROUP BY cluster, proc, run, number, phase, counts_as;

CREATE OR REPLACE VIEW main.workflows AS
WITH workflow_events AS NOT MATERIALIZED (FROM store.workflow_events) FROM ({fold_workflows});

CREATE OR REPLACE VIEW main.nodes AS
WITH workflow_events AS NOT MATERIALIZED (FROM store.workflow_events)
SELECT * EXCLUDE (ended_position) FROM ({fold_nodes});

CREATE OR REPLACE VIEW main.edges AS
WITH workflow_events AS NOT MATERIALIZED (FROM store.workflow_events), graph AS NOT MATERIALIZED ({graph}), pairs AS (
    SELECT workflow, tail, unnest(children) AS head FROM (SELECT workflow, unnest(parents) AS tail, children FROM graph)
)
SELECT DISTINCT pairs.workflow, tails.name AS parent, heads.name AS child
FROM pairs
JOIN graph AS tails ON tails.workflow = pairs.workflow AND tails.node = tail
JOIN graph AS heads ON heads.workflow = pairs.workflow AND heads.node = head;
