-- Fills `kept.submitted` from the files that may have its rows. It can be too long to save at each seal.
INSERT INTO kept.submitted FROM {submitted} AS job SEMI JOIN {ids} AS kept_job USING (cluster, proc)
