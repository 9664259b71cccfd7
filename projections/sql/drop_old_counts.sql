DELETE FROM kept.bulk_events
WHERE type = 'workflow_counted'
    AND position NOT IN (SELECT max(position) FROM kept.bulk_events WHERE type = 'workflow_counted' GROUP BY cluster)
