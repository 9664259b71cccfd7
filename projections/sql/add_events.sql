INSERT INTO live.events
SELECT position, "at", type, cluster,
    coalesce(proc, CASE WHEN len(procs) = 1 AND procs[1][1] = procs[1][2] THEN procs[1][1] END),
    run, machine, writer, make_timestamptz((occurred_at * 1e6)::BIGINT), type <> 'unreadable', data
FROM arrived
