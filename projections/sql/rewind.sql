-- Makes `live` and `store` show `saved` as it was at a position. A job that had left the queue by then is as
-- it is now, so only those that were in it are folded again.
CREATE VIEW store.events AS FROM saved.events WHERE position <= {position};
CREATE VIEW store.steps AS FROM saved.steps WHERE position <= {position} AND type <> 'workflow_counted';
CREATE VIEW store.submissions AS FROM saved.submissions WHERE position <= {position};
CREATE VIEW store.workflow_steps AS FROM saved.workflow_steps WHERE position <= {position};
CREATE VIEW live.submissions AS FROM store.submissions;
CREATE VIEW live.machine_events AS FROM saved.machine_events WHERE position <= {position};

CREATE TABLE live.steps AS
FROM store.steps SEMI JOIN (
    FROM saved.jobs WHERE submitted_position <= {position} AND (in_queue OR left_position > {position})
) USING (cluster, proc);
INSERT INTO live.steps BY NAME
WITH counted AS NOT MATERIALIZED (
    FROM store.events
    WHERE type = 'workflow_counted' AND cluster IN (SELECT cluster FROM live.steps WHERE type = 'manager_started')
)
FROM ({last_counts});
CREATE TABLE live.runs AS WITH steps AS (FROM live.steps) FROM ({fold_runs});
CREATE TABLE live.jobs AS WITH steps AS (FROM live.steps), job_runs AS (FROM live.runs) FROM ({fold_jobs});

CREATE VIEW store.jobs AS FROM saved.jobs WHERE left_position <= {position} UNION ALL FROM live.jobs;
CREATE VIEW store.runs AS
FROM saved.runs SEMI JOIN (FROM saved.jobs WHERE left_position <= {position}) USING (cluster, proc)
UNION ALL FROM live.runs;
