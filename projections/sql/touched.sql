-- The jobs with a step, other than their first, after the variable `folded_through`.
SELECT cluster, proc FROM kept.parsed_events WHERE position > getvariable('folded_through') AND is_step
UNION
SELECT cluster, proc FROM kept.bulk_steps WHERE position > getvariable('folded_through')
