-- `live` holds what is not yet sealed, and each table that is sealed has a view in `store` that adds its
-- segments. `live.runs` and `live.folded_jobs` take their columns from the folds.
--
-- Jobs and runs are folded from the next three tables alone. Their rows never change, so all of them are
-- sealed each time. `kept` holds those that are unsealed, which `live` shows, and those of jobs still in the queue.

-- Every event. The columns from `names_one_job` on are for the folds.
CREATE TABLE kept.parsed_events (
    position BIGINT, "at" TIMESTAMPTZ, type VARCHAR, cluster INTEGER, proc INTEGER, run INTEGER,
    machine VARCHAR, writer VARCHAR, occurred_at TIMESTAMPTZ, data JSON,
    names_one_job BOOLEAN, reason VARCHAR,
    -- Whether this is an event of a live run, and no report after its final one.
    moves_run BOOLEAN,
    -- From ../event_columns.py.
    {parsed_columns}
);

-- Each job's submission. `description` is the position of its jobs_described, and `attributes` are its own.
-- The known attributes are those that are columns of `jobs`.
CREATE TABLE kept.submitted (
    position BIGINT, "at" TIMESTAMPTZ, cluster INTEGER, proc INTEGER,
    owner VARCHAR, submit_host VARCHAR, workflow INTEGER, description BIGINT, attributes JSON, params JSON,
    {known_columns}
);

-- Other events that name ranges of jobs, a row for each job. Of an edit, `known` holds the known attributes
-- under lower-case names. Of a manager job's workflow_counted events, only the last is kept.
CREATE TABLE kept.bulk_events (
    position BIGINT, "at" TIMESTAMPTZ, type VARCHAR, cluster INTEGER, proc INTEGER,
    reason VARCHAR, code BIGINT, subcode BIGINT, stays BOOLEAN, attributes JSON, known JSON
);

-- One row for each cluster_reserved, jobs_described, jobs_submitted and submission_abandoned.
CREATE TABLE live.submissions (
    position BIGINT, type VARCHAR, cluster INTEGER, first_proc INTEGER, count BIGINT,
    owner VARCHAR, submit_host VARCHAR, workflow INTEGER, shared JSON
);

-- Each job's own attributes, from its description until it is submitted. The known ones are as JSON.
CREATE TABLE live.described (
    cluster INTEGER, proc INTEGER, description BIGINT, attributes JSON, params JSON, {known_texts}
);

CREATE TABLE live.machine_events (
    position BIGINT, "at" TIMESTAMPTZ, type VARCHAR, machine VARCHAR, reason VARCHAR,
    cpus BIGINT, memory_mb BIGINT, disk_kb BIGINT, attributes JSON, gpus BIGINT,
    -- The first two are a quarantine's scope.
    owner VARCHAR, cluster INTEGER, trusted BOOLEAN
);

-- One row for each event of a workflow and each node, or set of edges, that it names. Rows never change:
-- workflows and nodes are folded from them when they are read.
CREATE TABLE live.workflow_events (
    position BIGINT, "at" TIMESTAMPTZ, type VARCHAR, workflow INTEGER, reason VARCHAR,
    -- Of an event about the workflow as a whole.
    data JSON,
    -- `status` is the one that the node got, if the event moved it. Only cluster_reserved has a `job_cluster`.
    node INTEGER, status VARCHAR, step BIGINT, job_cluster INTEGER,
    -- Of graph_extended: a node, or else edges from each of `parents` to each of `children`.
    name VARCHAR, kind VARCHAR, category VARCHAR, priority BIGINT, max_retries BIGINT,
    parents INTEGER[], children INTEGER[]
);

-- The events being taken in, and the jobs being folded.
CREATE TEMP VIEW arrived AS FROM kept.parsed_events WHERE position > getvariable('arrived_after')::BIGINT;
CREATE TEMP TABLE touched (cluster INTEGER, proc INTEGER);
