-- The public form of `folded` runs, in which a live run's last interval lasts until the variable `now_us`.
WITH clocked AS (
    SELECT *, greatest(0, getvariable('now_us')::BIGINT - epoch_us(open_since)) AS open_us FROM folded
), timed AS (
    SELECT *,
        (dispatch_us + if(open_counts_as = 'dispatch', open_us, 0)) / 1e6 AS dispatch_s,
        (transfer_in_us + if(open_counts_as = 'transfer_in', open_us, 0)) / 1e6 AS transfer_in_s,
        (restart_us + if(open_counts_as = 'restart', open_us, 0)) / 1e6 AS restart_s,
        (goodput_us + if(open_counts_as = 'goodput', open_us, 0)) / 1e6 AS goodput_s,
        badput_us / 1e6 AS badput_s,
        (checkpoint_us + if(open_counts_as = 'checkpoint', open_us, 0)) / 1e6 AS checkpoint_s,
        (transfer_out_us + if(open_counts_as = 'transfer_out', open_us, 0)) / 1e6 AS transfer_out_s,
        (suspended_us + if(open_counts_as = 'suspended', open_us, 0)) / 1e6 AS suspended_s,
        (at_risk_us + if(open_counts_as = 'at_risk', open_us, 0)) / 1e6 AS at_risk_s
    FROM clocked
), known AS (
    -- Only a run read from a user log has no owner. That log never has a run's dispatch, may lack its
    -- beginning, and need not record transfers, without which the time on either side of them is one interval.
    SELECT *,
        if(owner IS NULL AND accepted_at IS NULL, NULL, 1) AS if_begun,
        if(owner IS NULL AND staged_at IS NULL AND started, 0, -1) AS unrecorded
    FROM timed
)
SELECT {run_columns} FROM (
    SELECT * REPLACE (
            if(if_begun, phase, NULL) AS phase,
            if(owner IS NULL, NULL, dispatch_s) AS dispatch_s,
            if_begun * nullif(transfer_in_s, unrecorded) AS transfer_in_s,
            if_begun * nullif(restart_s, unrecorded) AS restart_s,
            if_begun * goodput_s AS goodput_s,
            if_begun * badput_s AS badput_s,
            if_begun * nullif(checkpoint_s, unrecorded) AS checkpoint_s,
            if_begun * nullif(transfer_out_s, unrecorded) AS transfer_out_s,
            if_begun * suspended_s AS suspended_s,
            if_begun * at_risk_s AS at_risk_s
        ),
        if_begun * (
            dispatch_s + transfer_in_s + restart_s + goodput_s + badput_s + checkpoint_s + transfer_out_s
            + suspended_s + at_risk_s
        ) AS wall_s,
        user_cpu_us / 1e6 AS user_cpu_s, system_cpu_us / 1e6 AS system_cpu_s,
        held_gpus * wall_s AS gpu_s, gpu_busy_us / 1e6 AS gpu_busy_s
    FROM known
)
