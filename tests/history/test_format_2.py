"""A backup and an export of format 2, pruned and with a forgotten job. They are never made again."""

from pathlib import Path

import roost
from roost.services.supervisor.backups import restoring

JOBS = [
    (2, "held", "/bin/true", "waiting"),
    (3, "completed", "(forgotten)", None),
    (4, "completed", "/bin/true", "recent"),
]


def assert_whole(views):
    assert [(job.cluster, job.status, job.command, job.arguments) for job in views.jobs()] == JOBS
    assert views.usage(by="pool")[0].runs == 3


def test_export_opens():
    assert_whole(roost.open_log(Path(__file__).with_name("format-2.jsonl")))


def test_pool_carries_on_from_the_backup(make_pool):
    pool = make_pool(start=False)
    restoring.prepare(pool.home, Path(__file__).with_name("format-2.backup"))
    pool.up()
    assert_whole(pool.client)
    assert pool.client.remove(2).changed == 1
    assert pool.submit("executable = /bin/true\nqueue") == 5
