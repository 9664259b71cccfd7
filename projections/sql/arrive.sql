-- Takes in commits, as lines of JSON in order. Their events follow the variable `arrived_after`.
INSERT INTO kept.parsed_events
WITH commits AS (
    SELECT from_json(line, '{
        "at_us": "BIGINT", "pruned": "BIGINT", "writer": "VARCHAR", "reporter": "VARCHAR", "commit": {"events": ["JSON"]}
    }') AS it
    FROM unnest($lines::VARCHAR[]) AS lines(line)
), events AS (
    SELECT *, from_json(data, '{
        "type": "VARCHAR", "occurred_at": "DOUBLE", "cluster": "INTEGER", "proc": "INTEGER", "run": "INTEGER",
        "procs": [["BIGINT"]], "machine": "VARCHAR", "reason": "VARCHAR", {parsed_shape}
    }') AS event
    FROM (SELECT it.at_us, it.pruned, it.writer, it.reporter, unnest(it.commit.events) AS data FROM commits)
), parsed AS MATERIALIZED (
    SELECT getvariable('arrived_after') + pruned + row_number() OVER () AS position, at_us, writer, reporter, data, event,
        event.type, event.occurred_at, event.cluster, event.proc, event.run, event.procs, event.machine, event.reason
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
    WHERE type IN ({run_bounds})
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
    proc IS NOT NULL, reason, moves_run, {parsed_values}
FROM followed
