"""Naming the jobs that a limit has kept out of the queue, which have no row in any table."""

from collections.abc import Iterable

from roost.client.listings import SqlResult
from roost.protocol.selection import JobRange


def query(ranges: Iterable[JobRange]) -> str:
    """Counts them in each cluster that is named whole, even if it has been removed since."""
    whole = [each for each in ranges if each.whole_clusters]
    firsts, lasts = [each.first_cluster for each in whole], [each.last_cluster for each in whole]
    return f"""
        WITH named AS (SELECT unnest({firsts}::BIGINT[]) AS low, unnest({lasts}::BIGINT[]) AS high),
        described AS (
            SELECT cluster, sum((data ->> 'count')::BIGINT)::BIGINT AS size
            FROM events SEMI JOIN named ON cluster BETWEEN low AND high
            WHERE type = 'jobs_described' GROUP BY cluster
        )
        SELECT cluster, size - count(*) AS missing FROM described JOIN jobs USING (cluster)
        GROUP BY cluster, size HAVING missing > 0 ORDER BY cluster
    """


def warnings(counts: SqlResult) -> list[str]:
    return [
        f"{count:,} more job(s) of cluster {cluster} have not entered the queue, and are left out"
        for cluster, count in counts.rows
    ]
