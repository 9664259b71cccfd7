-- The tables that users see. Their columns are a promise; columns.toml describes them.

CREATE OR REPLACE VIEW main.events AS FROM store.events;

CREATE OR REPLACE VIEW main.job_events AS
SELECT position, "at", type, cluster, proc, run, machine, reason FROM store.steps WHERE type <> 'workflow_counted';

CREATE OR REPLACE VIEW main.jobs AS
SELECT job.* EXCLUDE (description, attributes, submitted_position, left_position),
    json_merge_patch(part.shared, job.attributes) AS ad
FROM store.jobs AS job LEFT JOIN store.submissions AS part ON part.position = job.description;

CREATE OR REPLACE VIEW main.runs AS WITH folded AS (FROM store.runs) FROM ({timed_runs});

CREATE OR REPLACE VIEW main.machines AS
WITH latest AS (
    SELECT machine, arg_max(type, position) = 'machine_joined' AS present, max("at") AS since,
        arg_max_null(reason, position) AS absent_reason, arg_max(cpus, position) AS cpus,
        arg_max(memory_mb, position) AS memory_mb, arg_max(disk_kb, position) AS disk_kb,
        arg_max(attributes, position) AS attributes
    FROM live.machine_events
    GROUP BY machine
), held AS (
    SELECT machine, count(*) AS runs, sum(cpus) AS cpus, sum(memory_mb) AS memory_mb, sum(disk_kb) AS disk_kb
    FROM live.runs
    WHERE outcome IS NULL
    GROUP BY machine
)
SELECT machine, present, since, absent_reason, coalesce(held.runs, 0) AS live_runs,
    latest.cpus, latest.memory_mb, latest.disk_kb,
    coalesce(held.cpus, 0)::BIGINT AS held_cpus,
    coalesce(held.memory_mb, 0)::BIGINT AS held_memory_mb,
    coalesce(held.disk_kb, 0)::BIGINT AS held_disk_kb,
    latest.cpus - held_cpus AS free_cpus,
    latest.memory_mb - held_memory_mb AS free_memory_mb,
    latest.disk_kb - held_disk_kb AS free_disk_kb,
    attributes
FROM latest LEFT JOIN held USING (machine);

CREATE OR REPLACE VIEW main.phases AS
WITH steps AS NOT MATERIALIZED (FROM store.steps), stretches AS (
    SELECT *, length_us + greatest(0, getvariable('now_us')::BIGINT - epoch_us(open_since)) AS whole_us,
        counts_as IS DISTINCT FROM lag(counts_as) OVER story AS is_new
    FROM ({fold_stretches})
    WINDOW story AS (PARTITION BY cluster, proc, run ORDER BY position)
), numbered AS (
    SELECT *, count(*) FILTER (is_new) OVER story AS number, sum(whole_us) OVER story - whole_us AS offset_us
    FROM stretches
    WINDOW story AS (PARTITION BY cluster, proc, run ORDER BY position)
)
SELECT cluster, proc, run, number, phase, counts_as, min(position) AS position,
    min(offset_us) / 1e6 AS offset_s, sum(whole_us) / 1e6 AS duration_s
FROM numbered
-- A user log does not record a dispatch.
WHERE phase <> 'dispatch' OR (cluster, proc) NOT IN (SELECT cluster, proc FROM store.jobs WHERE owner IS NULL)
GROUP BY cluster, proc, run, number, phase, counts_as;

CREATE OR REPLACE VIEW main.workflows AS
WITH workflow_steps AS NOT MATERIALIZED (FROM store.workflow_steps) FROM ({fold_workflows});

CREATE OR REPLACE VIEW main.nodes AS
WITH workflow_steps AS NOT MATERIALIZED (FROM store.workflow_steps)
SELECT * EXCLUDE (ended_position) FROM ({fold_nodes});

CREATE OR REPLACE VIEW main.edges AS
WITH workflow_steps AS NOT MATERIALIZED (FROM store.workflow_steps), graph AS NOT MATERIALIZED ({graph}), pairs AS (
    SELECT workflow, tail, unnest(children) AS head FROM (SELECT workflow, unnest(parents) AS tail, children FROM graph)
)
SELECT DISTINCT pairs.workflow, tails.name AS parent, heads.name AS child
FROM pairs
JOIN graph AS tails ON tails.workflow = pairs.workflow AND tails.node = tail
JOIN graph AS heads ON heads.workflow = pairs.workflow AND heads.node = head;
