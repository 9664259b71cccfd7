INSERT INTO live.described
WITH parts AS (
    SELECT unnest(from_json(line, '{
        "position": "BIGINT", "cluster": "INTEGER", "first_proc": "BIGINT", "count": "BIGINT",
        "attributes": ["JSON"], "known": ["JSON"]
    }'))
    FROM unnest($lines::VARCHAR[]) AS lines(line)
)
-- Lists that are unnested side by side are padded with NULL.
SELECT cluster, unnest(range(first_proc, first_proc + count)), position, unnest(attributes), unnest(known)
FROM parts
