-- The runs in `single_events`, given their jobs as `submitted`.
WITH times AS (
    SELECT cluster, proc, run,
        min(CASE WHEN is_current THEN phase END) AS phase,
        min(CASE WHEN is_current THEN counts_as END) AS open_counts_as,
        min(open_since) AS open_since,
        sum(CASE WHEN counts_as = 'dispatch' THEN length_us ELSE 0 END)::BIGINT AS dispatch_us,
        sum(CASE WHEN counts_as = 'transfer_in' THEN length_us ELSE 0 END)::BIGINT AS transfer_in_us,
        sum(CASE WHEN counts_as = 'restart' THEN length_us ELSE 0 END)::BIGINT AS restart_us,
        sum(CASE WHEN counts_as = 'goodput' THEN length_us ELSE 0 END)::BIGINT AS goodput_us,
        sum(CASE WHEN counts_as = 'badput' THEN length_us ELSE 0 END)::BIGINT AS badput_us,
        sum(CASE WHEN counts_as = 'checkpoint' THEN length_us ELSE 0 END)::BIGINT AS checkpoint_us,
        sum(CASE WHEN counts_as = 'transfer_out' THEN length_us ELSE 0 END)::BIGINT AS transfer_out_us,
        sum(CASE WHEN counts_as = 'suspended' THEN length_us ELSE 0 END)::BIGINT AS suspended_us,
        sum(CASE WHEN counts_as = 'at_risk' THEN length_us ELSE 0 END)::BIGINT AS at_risk_us
    FROM ({fold_intervals})
    GROUP BY ALL
)
SELECT * EXCLUDE (last_checkpoint_failed),
    CASE WHEN badput_us > 0 THEN
        CASE WHEN last_checkpoint_failed THEN 'checkpoint failed' WHEN doubt IS NOT NULL THEN 'doubted' ELSE outcome END
    END AS badput_cause
FROM ({fold_run_facts}) JOIN times USING (cluster, proc, run)
