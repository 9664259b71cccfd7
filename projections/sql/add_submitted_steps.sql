INSERT INTO live.steps BY NAME
WITH spans AS (
    SELECT position, "at", type, cluster, unnest(procs) AS span FROM arrived WHERE type = 'jobs_submitted'
), submitted AS (
    SELECT * EXCLUDE (span), unnest(generate_series(span[1], span[2]))::INTEGER AS proc FROM spans
)
SELECT submitted.*, reserved.owner, reserved.submit_host, reserved.workflow, own.description,
    coalesce(own.known ->> 'dagnodename', part.known ->> 'dagnodename') AS node,
    coalesce(own.attributes, '{}') AS attributes,
    CASE WHEN own.known IS NULL THEN part.known ELSE json_merge_patch(part.known, own.known) END AS known
FROM submitted
JOIN live.described AS own USING (cluster, proc)
JOIN live.submissions AS part ON part.position = own.description
JOIN live.submissions AS reserved ON reserved.cluster = submitted.cluster AND reserved.type = 'cluster_reserved'
