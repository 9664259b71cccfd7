-- The jobs with an event, other than their submission, after the variable `folded_through`.
SELECT cluster, proc FROM kept.parsed_events WHERE position > getvariable('folded_through') AND names_one_job
UNION
SELECT cluster, proc FROM kept.bulk_events WHERE position > getvariable('folded_through')
