SELECT 1 FROM kept.bulk_events WHERE attributes IS NOT NULL LIMIT 1
