CREATE OR REPLACE TEMP TABLE gone AS SELECT cluster, proc FROM live.folded_jobs WHERE NOT in_queue;
CREATE OR REPLACE TEMP TABLE queued AS SELECT cluster, proc FROM live.folded_jobs WHERE in_queue;

CREATE OR REPLACE TEMP TABLE ended_clusters AS
SELECT cluster FROM live.submissions
GROUP BY cluster
HAVING bool_or(type = 'submission_abandoned')
    OR sum(count) FILTER (type = 'jobs_submitted') >= sum(count) FILTER (type = 'jobs_described');

CREATE OR REPLACE TABLE live.described AS FROM live.described ANTI JOIN ended_clusters USING (cluster);
DELETE FROM live.described USING live.folded_jobs AS job WHERE job.cluster = described.cluster AND job.proc = described.proc;

DELETE FROM ended_clusters
WHERE cluster IN (SELECT DISTINCT cluster FROM kept.submitted ANTI JOIN gone USING (cluster, proc))
