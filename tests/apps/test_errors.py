"""An unexpected error among apps is a refusal, and the workflow service's process goes on."""

import pytest

from roost import RefusedError
from roost.services.apps import reconciling
from roost.services.apps.core import AFTER_ERROR_S
from tests.apps.harness import Harness
from tests.pools import until, write

# Python loads this in the supervisor, of which the services are forks.
# It gives two apps a fault, before and within a command.
FAULTS = """
import sys

if "roost.services.supervisor.process" in sys.orig_argv:
    from roost.services.apps import state, steering

    plan, apply = steering.plan, state.State.apply

    def faulty_plan(known, request, *more):
        return 1 / 0 if request.name == "early" else plan(known, request, *more)

    def faulty_apply(known, event, at):
        is_faulty = event.type == "app_version_added" and event.app == "midway"
        return 1 / 0 if is_faulty else apply(known, event, at)

    steering.plan, state.State.apply = faulty_plan, faulty_apply
"""


def test_error_in_a_command_is_a_refusal_that_leaves_nothing_behind(make_pool, monkeypatch, tmp_path):
    def apply(name, instances=0):
        text = f'name = "{name}"\ncommand = "sleep 600"\ninstances = {instances}\n'
        return pool.client.app.apply(write("app.toml", text))

    write("faults/sitecustomize.py", FAULTS)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "faults"))
    pool = make_pool()
    apply("sound")
    pid = pool.pid("workflow")
    for name in ("early", "midway"):
        with pytest.raises(RefusedError, match=r"internal error.*ZeroDivisionError"):
            apply(name)
    with pytest.raises(RefusedError, match="there is no app midway"):
        pool.client.app.delete("midway")
    apply("sound", 1)
    until(lambda: pool.client.instances("sound"))
    assert ([app.name for app in pool.client.apps()], pool.pid("workflow")) == (["sound"], pid)


def test_app_that_cannot_be_decided_holds_up_no_other_and_is_tried_again(monkeypatch):
    harness, advance = Harness(), reconciling.advance
    with monkeypatch.context() as patch:
        patch.setattr(
            reconciling, "advance", lambda app, *more: 1 / 0 if app.name == "odd" else advance(app, *more)
        )
        harness.apply(name="odd")
        harness.apply()
    apps = harness.apps.state.apps
    assert (len(apps["odd"].instances), len(apps["web"].instances)) == (0, 3)
    harness.apps.go_on(harness.now + AFTER_ERROR_S + 1)
    assert len(apps["odd"].instances) == 3
