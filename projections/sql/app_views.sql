-- The apps service records each change of an instance itself, so these are folded from its few events alone,
-- when they are read. Of apps that had one name in turn, they show the last.
CREATE OR REPLACE VIEW store.app_events AS
SELECT position, "at", type, cluster, data, data ->> 'app' AS app,
    (data ->> 'instance')::BIGINT AS instance, (data ->> 'version')::BIGINT AS version
FROM store.events
WHERE writer = 'apps'
QUALIFY position >= max(position) FILTER (type = 'app_created') OVER (PARTITION BY app);

CREATE OR REPLACE VIEW main.app_instances AS
WITH stories AS (
    SELECT app, instance, min(version) AS version, min(cluster) AS cluster, min("at") AS asked_at, max("at") AS since,
        min((data ->> 'replaces')::BIGINT) AS replaces, arg_max(data, position) AS latest
    FROM store.app_events
    WHERE type IN ('instance_asked', 'instance_changed')
    GROUP BY app, instance
)
SELECT app, instance, version, coalesce(latest ->> 'state', 'waiting') AS state, latest ->> 'reason' AS reason, cluster,
    latest ->> 'machine' AS machine, latest ->> 'host' AS host,
    coalesce(latest -> 'ports', '{}')::MAP(VARCHAR, BIGINT) AS ports, replaces, asked_at, since,
    CASE WHEN state IN ('stopped', 'failed', 'lost') THEN since END AS ended_at
FROM stories;

CREATE OR REPLACE VIEW main.app_endpoints AS
SELECT app, unnest(map_keys(ports)) AS name, host, unnest(map_values(ports)) AS port, instance, version, machine
FROM main.app_instances
WHERE state = 'healthy';

CREATE OR REPLACE VIEW main.app_versions AS
SELECT app, version,
    max(position) FILTER (type = 'app_update_begun')
        = max(max(position) FILTER (type = 'app_update_begun')) OVER (PARTITION BY app) AS is_wanted,
    CASE arg_max(type, position) FILTER (type IN ('app_update_done', 'app_update_stalled'))
        WHEN 'app_update_done' THEN 'done' WHEN 'app_update_stalled' THEN 'stalled'
    END AS outcome,
    min(data ->> '$.spec.command') AS command, arg_min(data ->> 'by', position) AS added_by, min("at") AS added_at,
    any_value(data -> 'spec') AS spec
FROM store.app_events
WHERE version IS NOT NULL AND instance IS NULL
GROUP BY app, version;

CREATE OR REPLACE VIEW main.apps AS
WITH stories AS (
    SELECT app, arg_min(data ->> 'owner', position) AS owner, min("at") AS created_at,
        max("at") FILTER (type = 'app_update_begun') AS updated_at,
        arg_max(version, position) FILTER (type = 'app_update_begun') AS version,
        (arg_max(data, position) FILTER (type = 'app_update_begun') ->> 'fallback')::BIGINT AS fallback,
        arg_max(data, position) FILTER (starts_with(type, 'app_update_') OR starts_with(type, 'app_delet')) AS turn,
        (arg_max(data, position) FILTER (type = 'app_scaled') ->> 'instances')::BIGINT AS wanted,
        map_from_entries(list((version, data ->> '$.spec.command')) FILTER (type = 'app_version_added')) AS commands,
        count(*) FILTER (type = 'instance_failed') AS failures,
        arg_max(data, position) FILTER (type = 'instance_failed') ->> 'reason' AS last_failure,
        -- A change of version or of number ends every back-off.
        max(position) FILTER (type IN ('app_update_begun', 'app_scaled', 'app_deletion_asked')) AS fresh_from
    FROM store.app_events
    GROUP BY app
), pauses AS (
    SELECT app, to_timestamp(min((data ->> 'retry_at')::DOUBLE)) AS retry_at
    FROM store.app_events JOIN stories USING (app)
    WHERE type = 'instance_failed' AND position > fresh_from
        AND (data ->> 'retry_at')::DOUBLE * 1e6 > getvariable('now_us')::BIGINT
    GROUP BY app
), counts AS (
    SELECT app, count(state) AS live, count(*) FILTER (state = 'healthy') AS healthy,
        count(*) FILTER (state = 'healthy' AND each.version = stories.version) AS up_to_date
    FROM stories LEFT JOIN (FROM main.app_instances WHERE ended_at IS NULL) AS each USING (app)
    GROUP BY app
)
SELECT app AS name, owner,
    CASE
        WHEN (turn ->> 'type') = 'app_deleted' THEN 'deleted'
        WHEN (turn ->> 'type') = 'app_deletion_asked' THEN 'deleting'
        WHEN wanted = 0 THEN 'off'
        WHEN (turn ->> 'type') = 'app_update_stalled' THEN 'stalled'
        WHEN (turn ->> 'type') = 'app_update_begun' THEN if(fallback IS NULL, 'starting', 'updating')
        WHEN healthy < wanted THEN 'degraded'
        ELSE 'healthy'
    END AS status,
    turn ->> 'reason' AS reason, version, fallback, commands[version] AS command, wanted, live, healthy, up_to_date,
    failures, last_failure, retry_at, created_at, updated_at
FROM stories JOIN counts USING (app) LEFT JOIN pauses USING (app);
