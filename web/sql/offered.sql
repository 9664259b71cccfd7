-- A span for each time that a machine was present, with what it offered. Only a link's far end knows what that has.
SELECT NULL AS owner, 'offered' AS kind, {resource} AS amount, since, until
FROM (
    SELECT (data ->> '$.offer.cpus')::BIGINT AS cpus, (data ->> '$.offer.memory_mb')::BIGINT AS memory_mb,
        from_json(data -> '$.offer.gpus', '["JSON"]') AS gpus,
        epoch("at") AS since, epoch(lead("at") OVER (PARTITION BY machine ORDER BY position)) AS until
    FROM events
    WHERE type IN ('machine_joined', 'machine_absent', 'machine_left') AND NOT starts_with(machine, 'link.')
)
