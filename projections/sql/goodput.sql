-- Sums the `chosen` runs by the keys that are not NULL. Decimals add up to the same sum in any order.
WITH by_cause AS (
    SELECT {keys}, badput_cause, count(*) AS runs, count(*) FILTER (outcome IS NULL) AS live_runs,
        count(*) FILTER (outcome IS NOT NULL AND NOT started) AS never_started,
        count(*) FILTER (failed) AS failed_runs, sum(COLUMNS('_s$')::DECIMAL(18, 6))
    FROM (SELECT *, if(failed, wall_s, 0) AS failed_s, if(failed, goodput_s, 0) AS failed_goodput_s FROM chosen)
    GROUP BY 1, 2, 3, 4, 5, 6, 7
)
SELECT cluster, proc, owner, machine, workflow, node, sum(COLUMNS('runs$|never_started')), sum(COLUMNS('_s$'))::DOUBLE,
    coalesce(
        map_from_entries(
            list((badput_cause, by_cause.badput_s::DOUBLE) ORDER BY by_cause.badput_s DESC, badput_cause)
                FILTER (badput_cause IS NOT NULL)
        ),
        MAP()
    ) AS badput_by_cause
FROM by_cause
GROUP BY cluster, proc, owner, machine, workflow, node
ORDER BY cluster, proc, owner, machine, workflow, node
