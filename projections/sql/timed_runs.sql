-- The public form of `folded` runs, in which a live run's last stretch lasts until the variable `now_us`.
WITH clocked AS (
    SELECT *, greatest(0, getvariable('now_us')::BIGINT - epoch_us(open_since)) AS open_us FROM folded
), timed AS (
    SELECT *,
        (dispatch_us + if(open_counts_as = 'dispatch', open_us, 0)) / 1e6 AS dispatch_s,
        (transfer_in_us + if(open_counts_as = 'transfer_in', open_us, 0)) / 1e6 AS transfer_in_s,
        (restart_us + if(open_counts_as = 'restart', open_us, 0)) / 1e6 AS restart_s,
        goodput_us / 1e6 AS goodput_s,
        badput_us / 1e6 AS badput_s,
        (checkpoint_us + if(open_counts_as = 'checkpoint', open_us, 0)) / 1e6 AS checkpoint_s,
        (transfer_out_us + if(open_counts_as = 'transfer_out', open_us, 0)) / 1e6 AS transfer_out_s,
        (suspended_us + if(open_counts_as = 'suspended', open_us, 0)) / 1e6 AS suspended_s,
        (at_risk_us + if(open_counts_as = 'at_risk', open_us, 0)) / 1e6 AS at_risk_s
    FROM clocked
)
SELECT cluster, proc, run, owner, machine, slot, outcome, reason, phase, started, resumed,
    dispatch_s + transfer_in_s + restart_s + goodput_s + badput_s + checkpoint_s + transfer_out_s
        + suspended_s + at_risk_s AS wall_s,
    dispatch_s, transfer_in_s, restart_s, goodput_s, badput_s, checkpoint_s, transfer_out_s,
    suspended_s, at_risk_s, badput_cause,
    matched_at, accepted_at, staged_at, started_at, closed_at,
    checkpoints, failed_checkpoints, exit_code, exit_signal, cpus, memory_mb, disk_kb,
    user_cpu_us / 1e6 AS user_cpu_s, system_cpu_us / 1e6 AS system_cpu_s, peak_memory_kb, peak_disk_kb
FROM timed
