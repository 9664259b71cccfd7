"""The `command` driver, and a script for it with stand-ins for Slurm's commands."""

import os
from pathlib import Path

import pytest

from roost.services.cloud.driver_results import CloudError
from roost.services.model import settings
from tests.clouds.providers.guests import (
    PATH,
    SMALL,
    endings,
    finish_gated,
    launch,
    make_driver,
    submit_gated,
    until_running,
)
from tests.pools import is_alive, script, until

EXAMPLES = Path(__file__).parents[3] / "examples/clouds"
DRIVER = str(Path(__file__).with_name("slurm-driver"))


def driver_of(folder, text):
    return make_driver(SMALL | {"driver": "command", "command": [str(script(folder / "driver", text))]})


@pytest.mark.parametrize(
    ("text", "fault", "message"),
    [
        ("echo first >&2; echo no room >&2; exit 1", "cloud", "status 1: no room"),
        ("exit 75", "throttled", "status 75"),
        ("echo Submitted batch job 12", "doubt", "printed 4 words"),
    ],
)
def test_what_a_failed_start_means(tmp_path, text, fault, message):
    driver = driver_of(tmp_path, text)
    with pytest.raises(CloudError, match=message) as caught:
        driver.create(launch(driver))
    assert caught.value.fault == fault


def test_a_list_is_read_whole_or_not_at_all_and_other_names_are_not_ours(tmp_path):
    lines = r"west-1-abcd 7 running\r\n\nthesis 8 running\nwest-2-abcd 9 reclaimed by the owner\n"
    first, second = driver_of(tmp_path, f"printf '{lines}'").find()
    assert (first[:3], second[:5]) == (
        ("west-1-abcd", "7", "running"),
        ("west-2-abcd", "9", "stopped", "by the owner", True),
    )
    with pytest.raises(CloudError, match="not NAME ID STATE: west-3"):
        driver_of(tmp_path, f"printf '{lines}west-3'").find()


@pytest.mark.parametrize("name", ["local", "slurm", "providers"])
def test_the_examples_are_valid(name):
    assert settings.load(EXAMPLES / f"{name}.toml", {}).clouds


@pytest.fixture
def slurm(tmp_path_factory, monkeypatch):
    """A job is a process group, and a file named after its id that holds its comment and its name."""
    folder = tmp_path_factory.mktemp("slurm")
    (folder / "jobs").mkdir()
    commands = {
        "sbatch": """
            for option; do
                case $option in --comment=*) tag=${option#*=};; --job-name=*) name=${option#*=};; esac
            done
            cat >"$name.sh"
            TMPDIR=$PWD setsid sh "$name.sh" >"$name.out" 2>&1 </dev/null &
            echo "$tag $name" >jobs/$!
            echo "$!;cluster"
            """,
        "squeue": """
            echo "(null) thesis 1 RUNNING"
            for id in $(ls jobs); do
                grep -qs '^State:.[^Z]' /proc/$id/status && state=RUNNING || state=COMPLETED
                echo "$(cat jobs/$id) $id $state"
            done
            """,
        "scancel": '[ -e "jobs/$2" ] && { kill -- "-$2" || true; }',
    }
    for name, text in commands.items():
        script(folder / name, f"cd {folder}\n{text}")
    monkeypatch.setenv("PATH", f"{folder}:{PATH}:{os.environ['PATH']}")
    return lambda: [job.name for job in (folder / "jobs").iterdir() if is_alive(int(job.name))]


def test_workers_run_as_slurm_jobs(slurm, shared):
    table = {"driver": "command", "command": [DRIVER], "worker": {"trust_users": True, "shared_files": True}}
    pool = shared(cluster=table | {"cpus": 2, "memory": "8GB", "max_vms": 2, "idle_timeout": 2, "poll": 0.3})
    cluster = submit_gated(pool, 6)
    until_running(pool, 4)
    assert sorted(slurm()) == sorted(vm.provider_id for vm in pool.client.clouds.vms())
    finish_gated(pool, cluster)
    assert (endings(pool), slurm()) == (["retired"] * 2, [])


def test_a_vm_that_is_kept_on_down_ends_by_itself_when_the_pool_stays_away(slurm, shared, tmp_path):
    worker = {"trust_users": True, "leave_after": 10, "shutdown_grace": 1}
    table = {"driver": "command", "command": [DRIVER], "keep_on_down": True}
    pool = shared(cluster=SMALL | table | {"worker": worker, "idle_timeout": "1h"})
    pool.home.settings_file.write_text('lease = "10s"')
    pool.roost("reload")
    assert pool.finish(pool.submit("executable = /bin/true\nqueue"))[0].succeeded
    pool.down()
    assert len(slurm()) == 1
    until(lambda: slurm() == [], 120)
