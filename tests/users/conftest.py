"""One shared pool that keeps its users apart. Two of Debian's own accounts stand for people."""

import os
import pwd
import shutil
import tempfile
from pathlib import Path

import pytest

from tests.hosts.shared_pools import heads
from tests.pools import PATIENCE_S, until

SECRET = "not for jobs"


class Person:
    """The client runs as root, so its own checks of files pass and the pool's are all that is left."""

    def __init__(self, head, name, place):
        self.name, self.folder = name, place / name
        self.uid = next((entry.pw_uid for entry in pwd.getpwall() if entry.pw_name == name), None)
        self.folder.mkdir()
        if self.uid:
            os.chown(self.folder, self.uid, pwd.getpwnam(name).pw_gid)
        self.folder.chmod(0o700 if self.uid else 0o777)
        self.login = place / f"{name}-login"
        self.client = head.client if name == "root" else head.log_in(name, self.login)

    def write(self, name, text, mode=0o755):
        (path := self.folder / name).write_text(text)
        path.chmod(mode)
        return path

    def submit(self, shell="true", **commands):
        self.write("job.sh", f"#!/bin/bash\n{shell}\n")
        job = {"executable": "job.sh", "output": "out", "error": "err", "requirements": 'Machine == "head1"'}
        return self.client.submit(job | commands, cwd=self.folder).cluster

    def finish(self, cluster):
        self.client.wait(cluster, timeout_s=PATIENCE_S)
        return self.client.jobs(cluster)[0]

    def run(self, shell="true", **commands):
        return self.finish(self.submit(shell, **commands))

    def output_of(self, shell, **commands):
        job = self.run(shell, **commands)
        assert job.status == "completed", job.hold_reason
        return (self.folder / "out").read_text()

    def start(self, shell, **commands):
        """A job that goes on running once `shell` is done."""
        cluster = self.submit(f"{shell}\necho ready; exec sleep 600", **commands)
        until(lambda: self.client.jobs(cluster)[0].status == "running")
        until(lambda: self.client.jobs(cluster)[0].started_at)
        until(lambda: self.client.tail(f"{cluster}.0")[0].endswith(b"ready\n"))
        return cluster

    def run_dag(self, text):
        self.write("flow.dag", text)
        return self.finish(self.client.dag.submit("flow.dag", cwd=self.folder, force=True).workflow)


@pytest.fixture(scope="session")
def open_folder():
    """Unlike pytest's folders, anyone can pass through it."""
    assert os.geteuid() == 0, "these tests need root"
    folder = Path(tempfile.mkdtemp(prefix="roost-users-"))
    folder.chmod(0o755)
    yield folder
    shutil.rmtree(folder)


@pytest.fixture(scope="session")
def head(open_folder):
    groups = {"physics": {"members": ["daemon"]}}
    settings = {"scratch": str(open_folder / "scratch"), "scheduler": {"groups": groups, "quick_failure": 0}}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ROOST_NOTIFY__SMTP_PASSWORD", SECRET)
        patch.setenv("ROOST_SCRATCH", settings["scratch"])
        with heads(open_folder, trust_users=False, **settings) as [head]:
            patch.delenv("ROOST_NOTIFY__SMTP_PASSWORD")
            yield head


@pytest.fixture
def place(open_folder):
    folder = Path(tempfile.mkdtemp(dir=open_folder))
    folder.chmod(0o755)
    return folder


@pytest.fixture
def person(head, place):
    people = []

    def make(name):
        people.append(Person(head, name, place))
        return people[-1]

    yield make
    head.client.remove(None, force=True)
    for each in people:
        if each.client is not head.client:
            each.client.close()


@pytest.fixture
def alice(person):
    return person("daemon")


@pytest.fixture
def bob(person):
    return person("bin")


@pytest.fixture
def vault(place):
    """A folder of root's. Its file's own mode would let anyone in, so a path through it must fail."""
    (folder := place / "vault").mkdir(0o700)
    (folder / "inner").mkdir()
    for path in (folder / "secret", folder / "inner/secret"):
        path.write_text(SECRET)
        path.chmod(0o666)
    (folder / "inner").chmod(0o777)
    yield folder
    found = {str(path.relative_to(folder)): path.is_dir() or path.read_text() for path in folder.rglob("*")}
    assert found == {"secret": SECRET, "inner": True, "inner/secret": SECRET}
