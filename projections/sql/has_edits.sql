SELECT 1 FROM kept.bulk_steps WHERE attributes IS NOT NULL LIMIT 1
