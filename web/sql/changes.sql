-- What `Axis.means` needs, for each owner and kind of the spans. A span adds its amount from `since` to
-- `until`, and one with no `until` lasts.
WITH changes AS (
    SELECT owner, kind, unnest([since, until]) AS moment, unnest([amount, -amount]) AS rise
    FROM ({spans})
    WHERE amount > 0 AND coalesce(until, {axis.end}) > {axis.start}
), placed AS (
    SELECT *, greatest(0, moment - {axis.start}) AS offset_s,
        least(floor(offset_s / {axis.step_s}), {axis.steps} - 1)::INTEGER AS step
    FROM changes
    WHERE moment < {axis.end}
)
SELECT owner, kind, step, sum(rise)::DOUBLE AS rise,
    sum(rise * (least((step + 1) * {axis.step_s}, {axis.end} - {axis.start}) - offset_s)) AS area
FROM placed
GROUP BY ALL
