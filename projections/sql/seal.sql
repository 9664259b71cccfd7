-- Moves to `sealing` the rows that can no longer change. The live tables are made anew, since DuckDB does
-- not reclaim the rows deleted from a table in memory.
CREATE OR REPLACE TEMP TABLE queued AS SELECT cluster, proc FROM live.jobs WHERE in_queue;

CREATE OR REPLACE TEMP TABLE ended_clusters AS
SELECT cluster FROM live.submissions
GROUP BY cluster
HAVING bool_or(type = 'submission_abandoned')
    OR sum(count) FILTER (type = 'jobs_submitted') >= sum(count) FILTER (type = 'jobs_described');

CREATE OR REPLACE TABLE live.described AS
FROM live.described
ANTI JOIN ended_clusters USING (cluster)
ANTI JOIN live.jobs USING (cluster, proc);

DELETE FROM ended_clusters WHERE cluster IN (SELECT cluster FROM queued);

CREATE TABLE sealing.events AS FROM live.events;
CREATE OR REPLACE TABLE live.events AS FROM live.events LIMIT 0;

CREATE TABLE sealing.workflow_steps AS FROM live.workflow_steps;
CREATE OR REPLACE TABLE live.workflow_steps AS FROM live.workflow_steps LIMIT 0;

CREATE TABLE sealing.steps AS FROM live.steps ANTI JOIN queued USING (cluster, proc);
CREATE OR REPLACE TABLE live.steps AS FROM live.steps SEMI JOIN queued USING (cluster, proc);

CREATE TABLE sealing.runs AS FROM live.runs ANTI JOIN queued USING (cluster, proc);
CREATE OR REPLACE TABLE live.runs AS FROM live.runs SEMI JOIN queued USING (cluster, proc);

CREATE TABLE sealing.jobs AS FROM live.jobs WHERE NOT in_queue;
CREATE OR REPLACE TABLE live.jobs AS FROM live.jobs WHERE in_queue;

CREATE TABLE sealing.submissions AS FROM live.submissions SEMI JOIN ended_clusters USING (cluster);
CREATE OR REPLACE TABLE live.submissions AS FROM live.submissions ANTI JOIN ended_clusters USING (cluster);
