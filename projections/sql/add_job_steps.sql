INSERT INTO live.steps BY NAME
SELECT position, "at", type, cluster, proc, run, machine, reason, moves_run, coalesce(early, stopping) AS waits,
    (elapsed_s * 1e6)::BIGINT AS elapsed_us, (packing_s * 1e6)::BIGINT AS packing_us,
    outbox IS NOT NULL AS has_outbox, slot, cpus, memory_mb, disk_kb, checkpoint IS NOT NULL AS resumed,
    (usage.user_cpu_s * 1e6)::BIGINT AS user_cpu_us, (usage.system_cpu_s * 1e6)::BIGINT AS system_cpu_us,
    usage.peak_memory_kb AS peak_memory_kb, usage.disk_kb AS peak_disk_kb,
    exit_code, exit_signal, outcome, started, stays,
    account, gpus, ports, borrowed_cpus, lenders, count AS leftovers
FROM arrived
WHERE proc IS NOT NULL
