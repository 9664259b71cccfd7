-- Turns each description's columns into rows. Lists that are unnested side by side are padded with NULL.
INSERT INTO live.described
WITH parts AS (
    SELECT position, cluster, unnest(from_json(data, '{
        "first_proc": "BIGINT", "count": "BIGINT", "columns": "MAP(VARCHAR, JSON[])"
    }'))
    FROM arrived
    WHERE type = 'jobs_described'
), named AS (
    SELECT *, map_values(columns) AS lists, [to_json(name) || ':' FOR name IN map_keys(columns)] AS labels,
        [lower(name) FOR name IN map_keys(columns)] AS keys
    FROM parts
)
SELECT cluster, unnest(range(first_proc, first_proc + count)), position,
    '{' || concat_ws(',', {members}) || '}', NULL, {known_lists}
FROM named
