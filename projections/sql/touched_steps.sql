-- The whole story of each job in `touched`, as the relations that the folds read.
steps AS NOT MATERIALIZED (FROM kept.parsed_events SEMI JOIN touched USING (cluster, proc) WHERE is_step),
submitted AS NOT MATERIALIZED (FROM kept.submitted SEMI JOIN touched USING (cluster, proc)),
bulk_steps AS NOT MATERIALIZED (FROM kept.bulk_steps SEMI JOIN touched USING (cluster, proc))
