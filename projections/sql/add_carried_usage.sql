-- The totals of runs that were pruned. A sum that a later release has added is 0 for them.
INSERT INTO live.usage BY NAME
SELECT * EXCLUDE (it), {sums}
FROM (
    SELECT (it ->> 'day')::DATE AS day, it ->> 'owner' AS owner, it ->> 'account' AS account, it ->> 'machine' AS machine, it
    FROM (SELECT unnest((data -> 'rows')::JSON[]) AS it FROM arrived WHERE type = 'usage_carried')
)
