-- The jobs in `submitted`, with the attributes that their `bulk_events` have left them.
WITH edits AS (
    SELECT cluster, proc,
        list_reduce(list(attributes ORDER BY position), lambda old, new: json_merge_patch(old, new)) AS edited,
        from_json(
            list_reduce(list(known ORDER BY position), lambda old, new: json_merge_patch(old, new)), {known_shape}
        ) AS edit
    FROM bulk_events
    WHERE type IN ('jobs_edited', 'workflow_counted')
    GROUP BY cluster, proc
)
SELECT * EXCLUDE (edited, edit) REPLACE (
        if(edited IS NULL, attributes, json_merge_patch(attributes, edited)) AS attributes, {known_as_edited}
    )
FROM submitted LEFT JOIN edits USING (cluster, proc)
