"""After a crash, a user log gets the records that it lacks and no others."""

import pytest

from roost.formats.userlog import writing
from roost.services.access import user_logs
from roost.services.access.records import Record

BODIES = [writing.submitted("host"), writing.suspended(), writing.unsuspended()]
BODIES += [writing.suspended(), writing.held("forged\n...\n005 (001.000.000)", 1, 0)]


@pytest.mark.parametrize("marked", [0, 2])
def test_every_point_at_which_a_write_could_stop(tmp_path, marked):
    path = tmp_path / "job.log"
    records = [
        Record(position, 5, str(path), 0o644, writing.record(body, 1, 0, 5))
        for position, body in enumerate(BODIES, 1)
    ]
    whole = "".join(record.text for record in records)
    assert whole.count("\n...\n") == len(records)
    for written in range(sum(len(record.text) for record in records[:marked]), len(whole) + 1):
        path.write_text(whole[:written])
        assert user_logs.append(records, marked, in_doubt=True)
        assert path.read_text() == whole, written


def test_full_disk_is_tried_again_and_a_deleted_folder_is_not(tmp_path):
    assert not user_logs.append([Record(1, 5, "/dev/full", 0o644, "text")], 0, in_doubt=False)
    assert user_logs.append([Record(1, 5, str(tmp_path / "gone/log"), 0o644, "text")], 0, in_doubt=False)
