UPDATE live.submissions
SET shared = json_merge_patch(shared, json_object($name, (shared ->> $pointer) || $text)),
    known = CASE WHEN list_contains(json_keys(known), lower($name))
        THEN json_merge_patch(known, json_object(lower($name), (shared ->> $pointer) || $text))
        ELSE known END
WHERE type = 'jobs_described' AND cluster = $cluster AND first_proc = $first_proc
