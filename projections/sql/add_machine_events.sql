INSERT INTO live.machine_events
SELECT position, "at", type, machine, reason,
    unnest(from_json(data -> 'offer', '{
        "cpus": "BIGINT", "memory_mb": "BIGINT", "disk_kb": "BIGINT", "attributes": "JSON"
    }')),
    CASE WHEN type = 'machine_joined' THEN coalesce(json_array_length(data, '$.offer.gpus'), 0) END,
    data ->> '$.scope.owner', data ->> '$.scope.cluster', data ->> 'trusted'
FROM arrived
WHERE starts_with(type, 'machine_') OR type = 'quarantine_lifted'
