"""Makes the dashboard's pictures: runs three users' jobs on a throwaway pool for two minutes."""

import asyncio
import contextlib
import itertools
import random
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from roost.client import submitting
from roost.formats.submit import Description
from roost.protocol.connection import Connection
from tests.pools import PATIENCE_S, Pool, script
from tests.web import dashboards

FOLDER = Path(__file__).resolve().parent
MACHINES = {"machine": "alder", "cpus": 12, "memory": "48GB", "machines": {"birch": {"cpus": 8}}}
CHECKPOINTING = """
    step=$(($(cat step 2>/dev/null || echo 0) + 1))
    sleep 9; echo "finished epoch $step"; echo $step > step
    [ $step -ge 9 ] || exit 85
"""
TRAINING = """
    [ $1 = 1.0 ] && [ $3 != adam ] && { echo "FloatingPointError: the loss is nan at step $2$2" >&2; exit 1; }
    [ $2 = 512 ] && [ $1 = 0.0001 ] && { echo "TimeoutError: no answer from the data server" >&2; exit 2; }
    awk -v rate=$1 -v width=$2 -v method=$3 'BEGIN {
        best = method == "adam" ? -2.8 : method == "sgd" ? -1.3 : -2
        miss = (log(rate) / log(10) - best) ^ 2
        accuracy = 0.96 / (1 + miss / 14) - 2 / width
        printf "metric accuracy=%.3f loss=%.3f\\n", accuracy, 0.1 + miss / 9 + 4 / width
    }' >&$ROOST_MARK_FD
"""


def submit(pool: Pool, owner: str, commands: dict[str, object], items: list[dict[str, object]]) -> int:
    """As the pool's own services submit for a user, since a personal pool has only one."""

    async def call() -> int:
        connection = Connection(pool.home, on_behalf_of=owner)
        try:
            description = Description.from_mapping(commands, items=items)
            return (await submitting.submit(connection, description, None, None)).cluster
        finally:
            await connection.close()

    return asyncio.run(call())


@contextlib.contextmanager
def busy_pool() -> Iterator[Pool]:
    chance = random.Random(1)

    def sweep(owner: str, count: int, seconds: float, failing: float = 0) -> int:
        items = [
            {"s": round(seconds * chance.uniform(0.5, 1.5), 1), "code": int(chance.random() < failing)}
            for _ in range(count)
        ]
        commands = {"executable": script("simulate", "sleep $1; exit $2"), "arguments": "$(s) $(code)"}
        return submit(pool, owner, commands, items)

    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        pool = Pool(Path(folder, "pool"), **MACHINES)
        pool.up()
        try:
            sweep("ada", 45, 6, failing=0.06)
            time.sleep(28)
            training = {
                "executable": script("train", CHECKPOINTING),
                "checkpoint_exit_code": 85,
                "transfer_checkpoint_files": "step",
                "should_transfer_files": "YES",
                "output": "$(n).out",
                "request_cpus": 2,
            }
            trained = submit(pool, "grace", training, [{"n": n} for n in range(4)])
            time.sleep(8)
            swept = sweep("ada", 90, 7, failing=0.06)
            time.sleep(14)
            sweep("linus", 50, 4, failing=0.15)
            time.sleep(13)
            pool.client.vacate(trained)
            time.sleep(12)
            pool.client.hold(f"{swept}.78-89", reason="wrong input")
            time.sleep(20)
            sweep("linus", 70, 5, failing=0.05)
            time.sleep(20)
            yield pool
        finally:
            pool.down()


def run_sweep(pool: Pool) -> int:
    rates = ["0.0001", "0.0003", "0.001", "0.003", "0.01", "0.03", "0.1", "0.3", "1.0"]
    grid = itertools.product(rates, [64, 512], ["adam", "momentum", "sgd"])
    commands = {
        "executable": script("train.sh", TRAINING),
        "arguments": "$(rate) $(width) $(method)",
        "error": "$(Process).err",
    }
    items = [{"rate": rate, "width": width, "method": method} for rate, width, method in grid]
    cluster = submit(pool, "grace", commands, items)
    pool.finish(cluster)
    return cluster


def take(pool: Pool, name: str, path: str, query: str, drawn: str) -> None:
    with dashboards.of_pool(pool.home.path) as site, dashboards.chromium() as browser:
        page = browser.new_page(viewport={"width": 1280, "height": 992}, timezone_id="UTC")
        page.set_default_timeout(2000 * PATIENCE_S)
        page.goto(f"{site.origin}{path}?{query}&token={site.token}")
        page.wait_for_selector(drawn)
        page.screenshot(path=FOLDER / name)


def take_sweep(pool: Pool) -> None:
    path = f"/results/{run_sweep(pool)}"
    take(pool, "dashboard-sweep.png", path, "sort=-accuracy&colour=method", "#plot .point")


def main() -> None:
    with busy_pool() as pool:
        # The line beside the slider shows an event, and this kind names no path.
        event, *_ = pool.client.events(types=["job_completed"], last=25)
        take(pool, "dashboard.png", "/", f"at={event.position}", "#ends .main-svg")
        take_sweep(pool)


if __name__ == "__main__":
    main()
