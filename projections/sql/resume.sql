-- Fills `kept` from the files of all events, once `live` has its tables again.
INSERT INTO kept.submitted
FROM {submitted} ANTI JOIN (FROM store.folded_jobs WHERE left_position <= {sealed}) USING (cluster, proc);

INSERT INTO kept.parsed_events
FROM {parsed_events} SEMI JOIN live.folded_jobs USING (cluster, proc) WHERE position <= {sealed} AND names_one_job
UNION ALL FROM {parsed_events} WHERE position > {sealed};

INSERT INTO kept.bulk_events
FROM {bulk_events} SEMI JOIN live.folded_jobs USING (cluster, proc) WHERE position <= {sealed}
UNION ALL FROM {bulk_events} WHERE position > {sealed};

{drop_old_counts}
