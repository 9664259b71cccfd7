CREATE VIEW kept.submitted AS
FROM store.submitted
ANTI JOIN (FROM store.folded_jobs WHERE submitted_position >= {oldest}) USING (cluster, proc)
WHERE position >= {oldest}
