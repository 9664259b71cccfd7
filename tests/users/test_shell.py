"""Entering jobs, and `roost run`, on a joined machine that keeps its users apart."""

import asyncio
import os

import pytest

from roost import RefusedError
from roost.client.sessions import Session
from roost.protocol.connection import Connection
from roost.protocol.home import Home
from tests.hosts.far_machines import far_machine
from tests.pools import is_alive, until
from tests.terminals import ROOST, Terminal

FAR = {"requirements": 'Machine == "far"'}


@pytest.fixture(scope="module", autouse=True)
def link(head, open_folder):
    (open_folder / "hidden").mkdir()
    with far_machine(head, open_folder / "far", open_folder / "hidden", "far") as proxy:
        yield proxy


def roost_as(head, person, *arguments, **options):
    variables = os.environ | {"ROOST_HOME": str(person.login)}
    return head.roost(*arguments, check=False, env=variables, cwd=person.folder, **options)


def test_a_shell_on_a_joined_machine_has_the_jobs_account_and_outlives_a_cut_link(link, alice):
    cluster = alice.start("id > job-id", **FAR)
    with Terminal(*ROOST, "shell", cluster, ROOST_HOME=str(alice.login)) as terminal:
        assert terminal.ask('[ "$(id)" = "$(cat job-id)" ] && whoami') == "roost-daemon"
        uid, mode = terminal.ask("stat -c '%u %a' $(tty)").split()
        assert uid == terminal.ask("id -u") != "0" and mode == "600"
        stray = int(terminal.ask("(setsid sleep 600 & echo $!)"))
        link.cut()
        assert terminal.ask("echo still here > /dev/tty") == "still here"
        alice.client.remove(cluster)
        assert terminal.status() == 1
    assert not is_alive(stray)


def test_an_administrator_enters_as_the_owner_and_a_stranger_not_at_all(head, alice, bob):
    cluster = alice.start("true")
    refused = roost_as(head, bob, "shell", cluster, "--", "touch", "intruded")
    assert refused.returncode == 1 and "only its owner or an administrator" in refused.stderr
    assert head.roost("shell", cluster, "--", "id", "-u").stdout == f"{alice.uid}\n"
    assert [each.data["by"] for each in head.client.events(cluster, types=["run_entered"])] == ["root"]
    assert not (alice.folder / "intruded").exists()


def test_a_stranger_who_knows_a_sessions_name_can_do_nothing_with_it(head, alice, bob):
    async def try_all(job):
        connection = Connection(Home(bob.login))
        session = Session(connection, job)
        for call in (session.read(), session.write(b"x"), session.steer(None, [9], [], 1), session.hang_up()):
            with pytest.raises(RefusedError, match="only its owner or an administrator"):
                await call
        await connection.close()

    command = [*ROOST, "run", "--machine", "far", "--pty", "bash", "--norc"]
    with Terminal(*command, cwd=alice.folder, ROOST_HOME=str(alice.login)) as terminal:
        shell = terminal.ask("echo $$")
        asyncio.run(try_all(*alice.client.queue(owner=alice.name)))
        assert terminal.ask("echo $$") == shell


def test_run_goes_to_a_joined_machine_only_if_it_must_and_takes_its_files(head, alice):
    (alice.folder / "data").mkdir()
    alice.write("data/in", "named\n", 0o644)
    alice.write("extra", "listed\n", 0o644)
    alice.write("job.sh", '#!/bin/sh\ncat "$1" extra - | tee made; pwd; exit 3\n')
    words = ["--input", "extra", "./job.sh", "data/in"]
    near = roost_as(head, alice, "run", *words, input="typed\n")
    assert (near.stdout, near.stderr) == (f"named\nlisted\ntyped\n{alice.folder}\n", "")
    # Only the joined machine has so many.
    far = roost_as(head, alice, "run", "--cpus", 8, *words, input="far\n")
    assert far.returncode == 3 and far.stdout.startswith("named\nlisted\nfar\n"), far.stderr
    assert "job.sh" in far.stderr and str(alice.folder) not in far.stdout
    assert (alice.folder / "made").read_text() == "named\nlisted\nfar\n"
    assert roost_as(head, alice, "run", "--machine", "far", "./no-such").returncode == 127
    until(lambda: not alice.client.queue())
