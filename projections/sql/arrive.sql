-- Takes in commits, as lines of JSON in order. Their events follow the variable `arrived_after`.
INSERT INTO kept.parsed_events
WITH commits AS (
    SELECT from_json(line, '{
        "at_us": "BIGINT", "writer": "VARCHAR", "reporter": "VARCHAR", "commit": {"events": ["JSON"]}
    }') AS it
    FROM unnest($lines::VARCHAR[]) AS lines(line)
), events AS (
    SELECT *, from_json(data, '{
        "type": "VARCHAR", "occurred_at": "DOUBLE", "cluster": "INTEGER", "proc": "INTEGER", "run": "INTEGER",
        "procs": [["BIGINT"]], "machine": "VARCHAR", "reason": "VARCHAR", "elapsed_s": "DOUBLE", "packing_s": "DOUBLE",
        "outbox": "VARCHAR", "slot": "BIGINT", "cpus": "BIGINT", "memory_mb": "BIGINT", "disk_kb": "BIGINT",
        "checkpoint": "JSON", "exit_code": "BIGINT", "exit_signal": "BIGINT", "outcome": "VARCHAR",
        "started": "BOOLEAN", "stays": "BOOLEAN", "account": "VARCHAR", "gpus": ["VARCHAR"], "ports": ["BIGINT"],
        "borrowed_cpus": "BIGINT", "lenders": [["INTEGER"]], "count": "BIGINT", "early": "BOOLEAN", "stopping": "BOOLEAN",
        "earlier_exits": "BIGINT", "lasted_s": "DOUBLE",
        "usage": {"user_cpu_s": "DOUBLE", "system_cpu_s": "DOUBLE", "peak_memory_kb": "BIGINT", "disk_kb": "BIGINT"}
    }') AS event
    FROM (SELECT it.at_us, it.writer, it.reporter, unnest(it.commit.events) AS data FROM commits)
), parsed AS MATERIALIZED (
    SELECT getvariable('arrived_after') + row_number() OVER () AS position, at_us, writer, reporter, data, event.*
    FROM events
), bounds AS MATERIALIZED (
    -- A run lives from its match to its close, and takes its worker's reports until the first final one.
    FROM (
        SELECT cluster, proc, run, position, type, machine FROM parsed
        UNION ALL
        SELECT cluster, proc, run, position, type, machine
        FROM kept.parsed_events SEMI JOIN (SELECT DISTINCT cluster, proc FROM parsed) USING (cluster, proc)
        WHERE moves_run
    )
    WHERE type IN ('job_matched', 'run_closed', {final_reports})
), lives AS (
    SELECT cluster, proc, run, min(match.machine) AS run_machine, min(match.position) AS matched,
        min(CASE WHEN bound.type = 'run_closed' THEN bound.position END) AS closed,
        min(CASE WHEN bound.position > match.position THEN bound.position END) AS ended
    FROM bounds AS bound JOIN bounds AS match USING (cluster, proc, run)
    WHERE match.type = 'job_matched' AND bound.position >= match.position
    GROUP BY cluster, proc, run
), followed AS (
    SELECT *, position >= matched AND (position > if(reporter IS NULL, closed, ended)) IS NOT true AS moves_run
    FROM parsed LEFT JOIN lives USING (cluster, proc, run)
)
SELECT position, make_timestamptz(at_us), type, cluster,
    coalesce(proc, CASE WHEN len(procs) = 1 AND procs[1][1] = procs[1][2] THEN procs[1][1] END),
    run, coalesce(reporter, CASE WHEN moves_run THEN run_machine WHEN type IN ({of_machines}) THEN machine END),
    writer, make_timestamptz((occurred_at * 1e6)::BIGINT), data,
    proc IS NOT NULL, reason, moves_run, coalesce(early, stopping),
    elapsed_s * 1e6, packing_s * 1e6, outbox IS NOT NULL, slot, cpus, memory_mb, disk_kb, checkpoint IS NOT NULL,
    account, gpus, ports, borrowed_cpus, lenders, count,
    usage.user_cpu_s * 1e6, usage.system_cpu_s * 1e6, usage.peak_memory_kb, usage.disk_kb,
    exit_code, exit_signal, outcome, started, stays, earlier_exits, lasted_s * 1e6
FROM followed
