INSERT INTO kept.submitted
WITH spans AS MATERIALIZED (
    SELECT position, "at", cluster, unnest((data -> 'procs')::BIGINT[][]) AS span FROM arrived WHERE type = 'jobs_submitted'
), submissions AS NOT MATERIALIZED (
    FROM live.submissions WHERE cluster IN (SELECT cluster FROM spans)
), parts AS (
    SELECT description, {known_shared}
    FROM (
        SELECT position AS description, [lower(name) FOR name IN json_keys(shared)] AS keys, shared -> '$.*' AS texts
        FROM submissions
        WHERE type = 'jobs_described'
    )
), jobs AS (
    SELECT spans.position, "at", cluster, unnest(generate_series(span[1], span[2]))::INTEGER AS proc,
        owner, submit_host, workflow
    FROM submissions JOIN spans USING (cluster)
    WHERE type = 'cluster_reserved'
)
SELECT jobs.*, description, own.attributes, own.params, {known_as_submitted}
FROM live.described AS own JOIN jobs USING (cluster, proc) JOIN parts USING (description)
