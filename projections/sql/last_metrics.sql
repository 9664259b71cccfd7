-- What each of the `attempts` last reported. A run that resumes from a checkpoint carries on its forerunner's numbers.
WITH starts AS (
    SELECT cluster, proc, max(run) AS first_run
    FROM store.runs SEMI JOIN attempts USING (cluster, proc)
    WHERE NOT resumed AND started
    GROUP BY ALL
), reports AS (
    SELECT cluster, proc, position, (data -> 'metrics')::MAP(VARCHAR, DOUBLE) AS numbers,
        (data ->> 'malformed')::BIGINT AS malformed, data ->> 'first_malformed' AS first_malformed
    FROM store.parsed_events JOIN starts USING (cluster, proc)
    WHERE type = 'metrics_reported' AND moves_run AND run >= first_run
), last AS (
    SELECT cluster, proc, name, arg_max_null(value, position) AS value, min([position, place]) AS first_seen
    FROM (
        SELECT cluster, proc, position, unnest(map_keys(numbers)) AS name, unnest(map_values(numbers)) AS value,
            generate_subscripts(map_keys(numbers), 1) AS place
        FROM reports
    )
    GROUP BY cluster, proc, name
)
SELECT cluster, proc, metrics, malformed_metrics
FROM (SELECT cluster, proc, map_from_entries(list((name, value) ORDER BY first_seen)) AS metrics FROM last GROUP BY ALL)
FULL JOIN (
    SELECT cluster, proc, sum(malformed) || ' line(s), first ' || arg_min(first_malformed, position) AS malformed_metrics
    FROM reports
    GROUP BY ALL
) USING (cluster, proc)
