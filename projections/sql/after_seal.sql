-- Drops what is sealed and no longer needed. The tables are made anew, since DuckDB does not reclaim the rows
-- deleted from a table in memory.
CREATE OR REPLACE TABLE kept.parsed_events AS
FROM kept.parsed_events SEMI JOIN queued USING (cluster, proc) WHERE names_one_job;
CREATE OR REPLACE TABLE kept.bulk_events AS FROM kept.bulk_events SEMI JOIN queued USING (cluster, proc);
CREATE OR REPLACE TABLE live.workflow_events AS FROM live.workflow_events LIMIT 0;
CREATE OR REPLACE TABLE live.usage AS FROM live.usage LIMIT 0;
CREATE OR REPLACE TABLE live.runs AS FROM live.runs SEMI JOIN queued USING (cluster, proc);
CREATE OR REPLACE TABLE live.folded_jobs AS FROM live.folded_jobs WHERE in_queue;
CREATE OR REPLACE TABLE live.submissions AS FROM live.submissions ANTI JOIN ended_clusters USING (cluster)
