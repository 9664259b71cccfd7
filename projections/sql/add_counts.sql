INSERT INTO kept.bulk_events BY NAME
WITH counted AS (FROM arrived WHERE type = 'workflow_counted')
FROM ({last_counts})
