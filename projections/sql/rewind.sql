-- Makes `live` and `store` show `saved` as it was at a position. A job that had left the queue by then is as
-- it is now, so only those that were in it are folded again.
CREATE OR REPLACE VIEW store.parsed_events AS FROM saved.parsed_events WHERE position <= {position};
CREATE OR REPLACE VIEW store.submitted AS FROM saved.submitted WHERE position <= {position};
CREATE OR REPLACE VIEW store.bulk_events AS
FROM saved.bulk_events WHERE position <= {position} AND type <> 'workflow_counted';
CREATE OR REPLACE VIEW store.submissions AS FROM saved.submissions WHERE position <= {position};
CREATE OR REPLACE VIEW store.workflow_events AS FROM saved.workflow_events WHERE position <= {position};
CREATE VIEW live.submissions AS FROM store.submissions;
CREATE VIEW live.machine_events AS FROM saved.machine_events WHERE position <= {position};
CREATE VIEW saved.gone AS FROM saved.folded_jobs WHERE left_position <= {position};

CREATE TABLE kept.submitted AS FROM store.submitted ANTI JOIN saved.gone USING (cluster, proc);
CREATE TABLE kept.parsed_events AS
SELECT * EXCLUDE (data) FROM store.parsed_events SEMI JOIN kept.submitted USING (cluster, proc) WHERE names_one_job;
CREATE TABLE kept.bulk_events AS FROM store.bulk_events SEMI JOIN kept.submitted USING (cluster, proc);
INSERT INTO kept.bulk_events BY NAME
WITH counted AS NOT MATERIALIZED (
    FROM store.parsed_events
    WHERE type = 'workflow_counted' AND cluster IN (SELECT cluster FROM kept.parsed_events WHERE type = 'manager_started')
)
FROM ({last_counts});

SET VARIABLE folded_through = 0;
CREATE OR REPLACE TEMP TABLE touched AS {touched};
CREATE TABLE live.runs AS {fold_runs};
CREATE TABLE live.folded_jobs AS {fold_jobs};

CREATE OR REPLACE VIEW store.folded_jobs AS FROM saved.gone UNION ALL FROM live.folded_jobs;
CREATE OR REPLACE VIEW store.runs AS FROM saved.runs SEMI JOIN saved.gone USING (cluster, proc) UNION ALL FROM live.runs
