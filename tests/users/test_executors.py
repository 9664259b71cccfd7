"""Executors of users who do not trust each other, with workers on a joined machine."""

import json
import os

import pytest

import roost
from roost.client.executor.link import Link
from tests.hosts.far_machines import far_machine


def test_a_worker_has_its_owners_account_and_can_reach_no_other_executor(
    head, open_folder, place, alice, bob, monkeypatch
):
    def ask(word, key=None, **fields):
        """Through the relay, as the runner does."""
        relay, own = __import__("roost_runner.relay").relay, os.environ["ROOST_RUN_KEY"]
        os.environ["ROOST_RUN_KEY"] = key or own
        try:
            return relay.ask(word, **fields)
        except relay.RefusalError as error:
            return str(error)
        finally:
            os.environ["ROOST_RUN_KEY"] = own

    def refer_to(piece):
        """What an executor's calls refer to, its workers may fetch."""
        return ask("report", batch=0, ended=[], pack=None, uses=[piece], given_back=[])

    def executor(person, name):
        # The system's interpreter is one that any account can run, and has neither Roost nor cloudpickle.
        monkeypatch.chdir(person.folder)
        return roost.Executor(
            name=name, home=person.login, python="/usr/bin/python3", requirements='Machine == "apart"'
        )

    (place / "hidden").mkdir()
    with far_machine(head, place / "apart", place / "hidden", "apart"):
        with executor(alice, "private") as pool:
            assert pool.submit(str.upper, "secret").result() == "SECRET"
        [opened] = alice.client.events(types=["executor_opened"])
        [ended] = alice.client.events(types=["calls_ended"])
        theirs = {"executor": opened.data["executor"], "client": opened.data["client"]}
        stored = {"piece": ended.data["pack"]}

        for person in (alice, bob):
            with executor(person, "curious") as pool:
                assert pool.submit(lambda: os.environ["USER"] if os.getuid() else 0).result() == person.name
                assert "no longer keeps" in pool.submit(ask, "get", **stored).result()
                assert isinstance(pool.submit(ask, "get", **stored, **theirs).result(), str)
                assert "only use executors" in pool.submit(ask, "whole").result()
                run = pool.submit(lambda: os.environ["ROOST_RUN_KEY"].partition(":")[0]).result()
                assert "not the key" in pool.submit(ask, "get", f"{run}:{'0' * 32}", **stored).result()
                if person is alice:
                    assert "each by its name" in pool.submit(refer_to, opened.data["inherited"]).result()
                    opening = {
                        "client": "c",
                        "name": "private",
                        "submit_host": "",
                        "job": {},
                        "variables": "{}",
                    }
                    opening |= {"max_workers": 1, "retries": 0, "keep_s": 1.0}
                    assert "opened outside a job" in pool.submit(ask, "open", **opening).result()

    with pytest.raises(roost.RefusedError):
        Link(bob.login).ask("get", **stored)
    assert [each.name for each in bob.client.executors()] == ["curious"]
    assert stored["piece"] not in json.dumps([each.data for each in bob.client.events()])
    assert [call.status for call in bob.client.calls("private")] == ["returned"]
