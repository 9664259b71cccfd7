"""What listing the queue loads. Imports are nearly all of its time, so each new one is a choice."""

import subprocess
import sys

import pytest

from roost.compat import environment

# The rest of the standard library is loaded by these or costs next to nothing.
LIMIT = "import typer, nats"
TO_LOOK = {
    "client": "answers app_views blocking files pool replay sharing streams views workflow_views",
    "events": "errors",
    "protocol": "addresses apps calls commands connection home nats_patches queries rows selection sharing",
    "formats": "errors",
}


def loaded(*arguments):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", *arguments], capture_output=True, text=True, check=True
    )
    return {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()[1:]}


def modules(folders):
    return {f"roost.{folder}.{name}" for folder, names in folders.items() for name in names.split()}


@pytest.mark.parametrize(
    ("command", "own"),
    [
        ("roost q", ("roost.cli.", "roost.client.times", "roost.client.words")),
        (
            "condor_q",
            ("roost.compat", "roost.formats.classad", "roost.events.facts", "roost.events.lifecycle"),
        ),
    ],
)
def test_listing_the_queue_loads_only_what_it_needs(pool, command, own):
    environment.shell_lines(pool.home)
    found = loaded(
        *(["-m", "roost.cli", "q"] if command == "roost q" else [pool.home.path / "bin" / command])
    )
    packages = {name.partition(".")[0] for name in found - loaded("-c", LIMIT)}
    assert packages - sys.stdlib_module_names - {"nats"} == {"roost"}
    ours = {name for name in found if name.count(".") > 1 and name.startswith("roost.")}
    assert {name for name in ours if not name.startswith(own)} <= modules(TO_LOOK)
    assert "roost.client.pool" in ours
