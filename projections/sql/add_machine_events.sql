INSERT INTO live.machine_events
SELECT position, "at", type, machine, reason, unnest(from_json(data -> 'offer', '{
    "cpus": "BIGINT", "memory_mb": "BIGINT", "disk_kb": "BIGINT", "attributes": "JSON"
}'))
FROM arrived
WHERE type IN ('machine_joined', 'machine_absent')
