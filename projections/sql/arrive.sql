-- A batch of events, parsed once.
CREATE OR REPLACE TEMP TABLE arrived AS
WITH envelopes AS (
    SELECT unnest(from_json(line, '{
        "position": "BIGINT", "at_us": "BIGINT", "writer": "VARCHAR", "machine": "VARCHAR",
        "moves_run": "BOOLEAN", "known": "JSON", "data": "JSON"
    }'))
    FROM unnest($lines::VARCHAR[]) AS lines(line)
)
SELECT *, make_timestamptz(at_us) AS "at", unnest(from_json(data, '{
    "type": "VARCHAR", "occurred_at": "DOUBLE", "cluster": "INTEGER", "proc": "INTEGER", "run": "INTEGER",
    "procs": [["BIGINT"]], "reason": "VARCHAR", "elapsed_s": "DOUBLE", "packing_s": "DOUBLE",
    "outbox": "VARCHAR", "slot": "BIGINT", "cpus": "BIGINT", "memory_mb": "BIGINT", "disk_kb": "BIGINT",
    "checkpoint": "JSON", "exit_code": "BIGINT", "exit_signal": "BIGINT", "outcome": "VARCHAR",
    "started": "BOOLEAN", "code": "BIGINT", "subcode": "BIGINT", "stays": "BOOLEAN", "attributes": "JSON",
    "account": "VARCHAR", "gpus": ["VARCHAR"], "ports": ["BIGINT"], "borrowed_cpus": "BIGINT",
    "lenders": [["INTEGER"]], "count": "BIGINT", "early": "BOOLEAN", "stopping": "BOOLEAN",
    "usage": {"user_cpu_s": "DOUBLE", "system_cpu_s": "DOUBLE", "peak_memory_kb": "BIGINT", "disk_kb": "BIGINT"}
}'))
FROM envelopes
