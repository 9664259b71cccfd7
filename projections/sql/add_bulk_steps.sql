INSERT INTO live.steps BY NAME
WITH spans AS (
    SELECT position, "at", type, cluster, reason, code, subcode, stays, attributes, known, unnest(procs) AS span
    FROM arrived
    WHERE type <> 'jobs_submitted'
)
SELECT * EXCLUDE (span), unnest(generate_series(span[1], span[2])) AS proc FROM spans
