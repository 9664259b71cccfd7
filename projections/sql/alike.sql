-- Groups jobs by some of their columns, and by the attributes that a pattern finds in their JSON.
WITH ranked AS (
    SELECT description, dense_rank() OVER (ORDER BY regexp_extract_all(shared, {pattern})) AS shared_values
    FROM parts
), found AS (
    SELECT *, if(
        regexp_matches(attributes, {pattern}), regexp_extract_all(attributes, {pattern})::JSON::VARCHAR, ''
    ) AS own_values
    FROM ({candidates})
)
SELECT {id} AS id, first_value(id) OVER (PARTITION BY shared_values, own_values{columns} ORDER BY {order}) AS sample_id
FROM found JOIN ranked USING (description)
