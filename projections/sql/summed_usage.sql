-- Adds up `rows` of daily usage.
SELECT day, owner, account, machine, sum(COLUMNS(* EXCLUDE (day, owner, account, machine)))::BIGINT
FROM {rows}
GROUP BY day, owner, account, machine
ORDER BY day
