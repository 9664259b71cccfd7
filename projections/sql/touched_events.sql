-- The whole story of each job in `touched`, as the relations that the folds read.
single_events AS NOT MATERIALIZED (FROM kept.parsed_events SEMI JOIN touched USING (cluster, proc) WHERE names_one_job),
submitted AS NOT MATERIALIZED (FROM kept.submitted SEMI JOIN touched USING (cluster, proc)),
bulk_events AS NOT MATERIALIZED (FROM kept.bulk_events SEMI JOIN touched USING (cluster, proc))
