-- Cuts each run in `single_events` into intervals, one from its match and one from each report.
--
-- Every length comes from one clock: the worker's between two reports, and the broker's before the first and
-- after the last. A live run's last interval has `open_since`, and whoever reads it adds the time since then.
WITH ends AS (
    SELECT cluster, proc, run,
        min(CASE WHEN type = 'run_accepted' THEN position END) AS accepted_position,
        max(CASE WHEN type = 'checkpoint_accepted' THEN elapsed_us END) AS kept_until_us,
        min(CASE WHEN type = 'run_closed' THEN "at" END) AS closed_at,
        epoch_us(min("at")) + min(lasted_us) AS ended_us,
        min(event_outcome) AS outcome
    FROM single_events
    WHERE moves_run
    GROUP BY ALL
), marks AS (
    SELECT cluster, proc, run, position, "at", type, elapsed_us, packing_us, has_outbox, waits,
        kept_until_us, closed_at, ended_us, ends.outcome,
        CASE
            WHEN type = 'run_healthy' THEN 'work_begun'
            WHEN type NOT IN ('run_measured', 'run_suspended', 'run_continued', 'run_unhealthy') THEN type
        END AS turn,
        CASE WHEN type <> 'run_measured' THEN type = 'run_suspended' END AS freezes,
        CASE WHEN type IN ('run_healthy', 'run_unhealthy') THEN type = 'run_healthy' END AS serves
    FROM single_events JOIN ends USING (cluster, proc, run)
    WHERE moves_run AND (
        type = 'job_matched'
        -- Other reports mark no moment. Leftovers are killed after the exit, for one, but reported before it.
        OR position >= accepted_position AND elapsed_us IS NOT NULL AND type IN (
            {run_moves}, 'work_begun', 'checkpoint_begun', 'checkpoint_saved', 'checkpoint_failed',
            'run_measured', 'run_suspended', 'run_continued', 'run_healthy', 'run_unhealthy'
        )
    )
), spans AS (
    SELECT *,
        max(elapsed_us) OVER so_far AS begin_us,
        lead(elapsed_us) OVER so_far AS next_us,
        lead("at") OVER so_far AS next_at,
        min(epoch_us("at") - elapsed_us) OVER whole AS taken_up_us,
        last_value(turn IGNORE NULLS) OVER so_far AS last_turn,
        lead(turn IGNORE NULLS) OVER so_far AS next_turn,
        last_value(freezes IGNORE NULLS) OVER so_far AS frozen,
        last_value(serves IGNORE NULLS) OVER so_far AS serving
    FROM marks
    WINDOW so_far AS (PARTITION BY cluster, proc, run ORDER BY position ROWS UNBOUNDED PRECEDING),
        whole AS (PARTITION BY cluster, proc, run ORDER BY position ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING)
), phased AS (
    SELECT *,
        CASE
            WHEN frozen THEN 'suspended'
            WHEN last_turn = 'job_matched' THEN 'dispatch'
            WHEN last_turn = 'run_accepted' THEN 'transfer_in'
            WHEN last_turn IN ('run_staged', 'checkpoint_saved', 'checkpoint_failed') THEN 'restart'
            WHEN last_turn = 'work_begun' THEN 'work'
            WHEN last_turn IN ('run_started', 'run_restarted')
                THEN CASE WHEN next_turn = 'work_begun' THEN 'restart' ELSE 'work' END
            WHEN last_turn = 'checkpoint_begun' THEN 'checkpoint'
            WHEN last_turn = 'run_exited' THEN 'transfer_out'
        END AS phase,
        next_at IS NULL AND (type <> 'run_exited' OR has_outbox) AS lasts_until_close
    FROM spans
)
SELECT cluster, proc, run, position, "at", phase,
    CASE
        WHEN phase <> 'work' THEN phase
        -- An app's instance does its work by being healthy, which no end undoes. A lost one's silence is no work.
        WHEN serving AND (outcome IS NULL OR next_at IS NOT NULL OR ended_us IS NOT NULL) THEN 'goodput'
        WHEN serving IS NOT NULL AND outcome IS NOT NULL THEN 'badput'
        WHEN outcome = 'completed' OR greatest(begin_us, next_us) <= kept_until_us AND next_us IS NOT NULL
            THEN 'goodput'
        WHEN outcome IS NULL THEN 'at_risk'
        ELSE 'badput'
    END AS counts_as,
    coalesce(packing_us, 0) + greatest(0, CASE
        -- An early match is taken up the moment its room is free, and until then its job is idle.
        WHEN waits THEN 0
        -- A run that was given up ends when it was last heard of.
        WHEN lasts_until_close AND type <> 'run_exited' AND ended_us IS NOT NULL THEN ended_us - epoch_us("at")
        WHEN lasts_until_close THEN epoch_us(closed_at) - epoch_us("at")
        -- A report may be long on its way, while the worker's clock counts that time in later intervals.
        -- The quickest one tells best when the run was taken up.
        WHEN type = 'job_matched' THEN taken_up_us + next_us - epoch_us("at")
        ELSE next_us - begin_us
    END) AS length_us,
    CASE WHEN lasts_until_close AND outcome IS NULL AND waits IS NULL THEN "at" END AS open_since,
    next_at IS NULL AND outcome IS NULL AS is_current
FROM phased
-- A final report other than an exit begins nothing.
WHERE phase IS NOT NULL
