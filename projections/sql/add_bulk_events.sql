INSERT INTO kept.bulk_events BY NAME
WITH events AS (
    SELECT position, "at", type, cluster, reason, event_stays AS stays, unnest(from_json(data, '{
        "procs": [["BIGINT"]], "code": "BIGINT", "subcode": "BIGINT", "attributes": "JSON"
    }'))
    FROM arrived
    WHERE type IN ('jobs_held', 'jobs_released', 'jobs_edited', 'jobs_removed', 'jobs_left_queue')
), spans AS (
    SELECT * EXCLUDE (procs), unnest(procs) AS span,
        to_json(map_from_entries([
            (lower(pair.key), pair.value)
            FOR pair IN map_entries(attributes::MAP(VARCHAR, JSON)) IF list_contains({known_names}, lower(pair.key))
        ])) AS known
    FROM events
)
SELECT * EXCLUDE (span), unnest(generate_series(span[1], span[2])) AS proc FROM spans
