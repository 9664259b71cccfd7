-- The whole story of each job that the batch has added to.
CREATE OR REPLACE TEMP TABLE steps AS
FROM live.steps SEMI JOIN (
    FROM live.steps WHERE position >= (SELECT min(position) FROM arrived)
) USING (cluster, proc)
