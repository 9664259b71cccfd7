-- The parameters and metrics of the jobs in `outcomes`, in the order that their jobs gave them, each with a type.
-- A parameter is a number only if that loses nothing: 007 stays text, and so does 1.10 beside 1.1.
WITH params AS (
    SELECT unnest(map_keys(params)) AS name, nullif(unnest(map_values(params)), '') AS text,
        generate_subscripts(map_keys(params), 1) AS place
    FROM outcomes
), metrics AS (
    SELECT unnest(map_keys(metrics)) AS name, unnest(map_values(metrics)) AS value,
        generate_subscripts(map_keys(metrics), 1) AS place
    FROM outcomes
)
SELECT 'param' AS kind, list(DISTINCT name ORDER BY name) AS spellings, CASE
        WHEN bool_and(regexp_full_match(text, '0|-?[1-9][0-9]{0,17}')) THEN 'BIGINT'
        WHEN bool_and(regexp_full_match(text, '[+-]?((0|[1-9][0-9]{0,14})(\.[0-9]*)?|\.[0-9]+)([eE][+-]?[0-9][0-9]?)?'))
            AND count(DISTINCT text) = count(DISTINCT TRY_CAST(text AS DOUBLE)) THEN 'DOUBLE'
        ELSE 'VARCHAR'
    END AS type, max(place) AS place
FROM params
GROUP BY lower(name)
UNION ALL
SELECT 'metric', [name], if(bool_and(value = round(value) AND abs(value) < 1e15), 'BIGINT', 'DOUBLE'), max(place)
FROM metrics
GROUP BY name
ORDER BY kind DESC, place, spellings
