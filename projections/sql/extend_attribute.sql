UPDATE live.submissions
SET shared = json_merge_patch(shared, json_object($name, (shared ->> $pointer) || $text))
WHERE type = 'jobs_described' AND cluster = $cluster AND first_proc = $first_proc
