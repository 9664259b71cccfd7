"""What `roost doctor` says of the room on the disk."""

import asyncio
import time

from roost.protocol.home import Home
from roost.services.platform import disks
from roost.services.supervisor.health import disk_use, doctor, free_space
from tests.pools import write

MB = 2**20


def test_each_file_counts_once_under_its_part(tmp_path):
    home = Home(tmp_path)
    streams = home.store / "jetstream/SERVICES/streams"
    files = [
        streams / "ROOST_LOG/msgs/1.blk",
        home.store / "archive/one",
        home.logs / "a.log",
        tmp_path / "other",
    ]
    for size, path in enumerate(files, 1):
        write(path, "x" * size * MB)
    write(home.joined / "node/worker/journal", "x" * MB)
    found = [(name, round(size / MB)) for name, size in disk_use.by_part(home, None)]
    assert found == [("the rest", 4), ("service logs", 3), ("archived history", 2), ("the log", 1)]


def test_it_says_when_the_disk_will_be_full(tmp_path, monkeypatch):
    def findings_after(hours, mb_an_hour):
        home, now = Home(tmp_path / f"{hours}-{mb_an_hour}"), time.time()
        write(home.settings_file, 'disk_reserve = "1000MB"')
        for hours_ago in range(hours, -1, -1):
            monkeypatch.setattr(disks, "free_mb", lambda path, ago=hours_ago: 25_000 + ago * mb_an_hour)
            free_space.note(home, now - hours_ago * 3600)
        found = asyncio.run(doctor.examine(home))
        return [(each.status, each.text.partition("; ")[2]) for each in found if "MB are free" in each.text]

    assert findings_after(2, 100) == [("ok", "a forecast needs six hours of running")]
    assert findings_after(12, 0) == [("ok", "the disk is not filling")]
    assert findings_after(12, 10) == [("ok", "at 240 MB a day, the disk is full in 100.0 days")]
    assert findings_after(12, 100) == [("warning", "at 2,400 MB a day, the disk is full in 10.0 days")]
