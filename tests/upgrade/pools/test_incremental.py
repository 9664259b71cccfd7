"""Backups that share the archive's files."""

from pathlib import Path

import pytest

from tests.pools import Pool


@pytest.mark.timeout(600)
def test_each_file_is_copied_once_and_any_backup_restores(make_pool, tmp_path):
    def back_up():
        pool.roost("backup", "--incremental", "backups")
        return {path: path.stat().st_ino for path in Path("backups/archive").iterdir()}

    pool = make_pool()
    pool.finish(pool.submit("executable=/bin/true\nqueue 3"))
    pool.client.operations.archive(None)
    [copied] = files = back_up()
    pool.submit("executable=/bin/true\nhold=true\nqueue")
    assert back_up() == files
    jobs, sound = pool.client.jobs(), copied.read_bytes()

    copied.write_bytes(sound[:-1])
    restored = Pool(tmp_path / "restored")
    assert f"needs {copied}" in restored.roost("restore", "backups", check=False).stderr
    assert back_up().keys() == files.keys() and copied.read_bytes() == sound

    # A small file of the archive is replaced with one that has the later commits too.
    pool.client.operations.archive(None)
    assert len(back_up()) == 2
    *older, kept, _ = sorted(Path("backups").glob("*.backup"))
    for path in older:
        path.unlink()
    restored.roost("restore", kept)
    with restored:
        assert restored.client.jobs() == jobs
    kept.unlink()
    assert copied not in back_up()
