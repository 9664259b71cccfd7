-- The status that a step gives its job, or NULL.
CASE type
    WHEN 'jobs_submitted' THEN 'idle'
    WHEN 'jobs_released' THEN 'idle'
    WHEN 'job_requeued' THEN 'idle'
    WHEN 'job_matched' THEN if(waits, NULL, 'running')
    WHEN 'slot_taken' THEN if(waits, NULL, 'running')
    WHEN 'manager_started' THEN 'running'
    WHEN 'job_continued' THEN 'running'
    WHEN 'job_suspended' THEN 'suspended'
    WHEN 'jobs_held' THEN 'held'
    WHEN 'job_completed' THEN 'completed'
    WHEN 'jobs_removed' THEN 'removed'
END
