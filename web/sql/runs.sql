-- For each run, a span for what it held and one for each use of its time.
--
-- Work that was kept always comes before work that was not, so a run's totals say when each was. Only its
-- checkpoints, restarts and suspensions are spread evenly over its work: `phases` has their times, but
-- reads every report of every run.
WITH chosen AS (
    SELECT *, coalesce(epoch(closed_at), {axis.end}) AS ended,
        -- A run that was matched early held nothing until its turn came.
        greatest(epoch(matched_at), ended - wall_s) AS began,
        goodput_s + badput_s + at_risk_s AS work_s,
        coalesce(dispatch_s, 0) + coalesce(transfer_in_s, 0) AS before_s,
        coalesce(transfer_out_s, 0) AS after_s,
        (ended - began) / wall_s AS pace
    FROM runs
    WHERE {chosen} AND wall_s > 0 AND (closed_at IS NULL OR epoch(closed_at) > {axis.start})
), cut AS (
    SELECT *, began + before_s * pace AS work_began, ended - after_s * pace AS work_ended,
        if(work_s > 0, work_s / (wall_s - before_s - after_s), 0) AS working,
        work_began + (work_ended - work_began) * if(work_s > 0, goodput_s / work_s, 0) AS kept_until
    FROM chosen
)
SELECT owner,
    unnest(['held', 'overhead', 'overhead', 'overhead', 'goodput', if(closed_at IS NULL, 'at_risk', 'badput')]) AS kind,
    unnest([{resource}, 1, 1 - working, 1, working, working]) AS amount,
    unnest([began, began, work_began, work_ended, work_began, kept_until]) AS since,
    unnest([ended, work_began, work_ended, ended, kept_until, work_ended]) AS until
FROM cut
