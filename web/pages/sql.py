"""The SQL box."""

from typing import Any

from roost.client import sql_words
from roost.events.errors import NoPoolError, RoostError
from roost.web.look import Look

MAX_ROWS = 500
SAMPLES = {
    "Failed jobs": """\
SELECT cluster, proc, owner, exit_code, exit_signal, machine, completed_at
FROM jobs WHERE NOT succeeded ORDER BY completed_at DESC""",
    "Where work was lost": """\
SELECT machine, badput_cause, count(*) AS runs, sum(badput_s) / 3600 AS hours
FROM runs WHERE badput_s > 0 GROUP BY ALL ORDER BY hours DESC""",
    "Cpu hours by account": """\
SELECT account, sum(cpus * wall_s) / 3600 AS cpu_hours, sum(goodput_s) / sum(wall_s) AS goodput
FROM runs GROUP BY account ORDER BY cpu_hours DESC""",
    "Memory asked for and used": """\
SELECT cluster, owner, max(memory_mb) AS matched_mb, max(peak_memory_kb) // 1024 AS used_mb
FROM runs GROUP BY ALL ORDER BY matched_mb - used_mb DESC""",
    "Time in the queue": """\
SELECT owner, count(*) AS jobs, median(epoch(first_matched_at - submitted_at)) AS median_wait_s
FROM jobs WHERE runs > 0 GROUP BY owner ORDER BY median_wait_s DESC""",
    "Why jobs are held": """\
SELECT hold_reason, count(*) AS jobs FROM jobs WHERE status = 'held' GROUP BY ALL ORDER BY jobs DESC""",
    "The last events": """\
SELECT position, at, type, cluster, proc, machine FROM events ORDER BY position DESC LIMIT 100""",
}


async def sql(look: Look) -> dict[str, Any]:
    found: dict[str, Any] = {
        "samples": SAMPLES,
        "tables": await look.views.tables(),
        "rows": None,
        "fault": None,
    }
    if not look.get("q"):
        return found
    try:
        result = await look.views.sql(look.query["q"], limit=MAX_ROWS + 1, at=look.at)
    except NoPoolError:
        raise
    except RoostError as error:
        return found | {"fault": str(error)}
    return found | {
        "columns": result.columns,
        "numeric": list(map(sql_words.is_numeric, result.columns)),
        "rows": result.rows[:MAX_ROWS],
        "has_more": len(result.rows) > MAX_ROWS,
    }
