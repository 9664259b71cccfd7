INSERT INTO live.submissions BY NAME
SELECT unnest(from_json(line, '{
    "position": "BIGINT", "type": "VARCHAR", "cluster": "INTEGER", "first_proc": "INTEGER", "count": "BIGINT",
    "owner": "VARCHAR", "submit_host": "VARCHAR", "workflow": "INTEGER", "shared": "JSON", "known": "JSON"
}'))
FROM unnest($lines::VARCHAR[]) AS lines(line)
