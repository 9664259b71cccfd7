"""Short jobs a second on a new pool, as a share of what `xargs` manages in the same run.

Default settings, real processes, and a user log. Each Roost round is timed from before the submit until
the wait returns, by when the user log is complete.
"""

import argparse
import statistics
import subprocess
import time
from pathlib import Path

from pools import temporary_pool

from roost import Client

TARGET_RATIO = 0.15


def xargs_rate(jobs: int, slots: int) -> float:
    began = time.perf_counter()
    subprocess.run(["xargs", f"-P{slots}", "-n1", "/bin/true"], input=b"x\n" * jobs, check=True)
    return jobs / (time.perf_counter() - began)


def roost_rate(client: Client, jobs: int, log: Path) -> float:
    began = time.perf_counter()
    cluster = client.submit({"executable": "/bin/true", "log": str(log)}, count=jobs).cluster
    client.wait(cluster)
    rate = jobs / (time.perf_counter() - began)
    succeeded = sum(row.succeeded for row in client.summary(cluster, scope="history"))
    if not succeeded == log.read_text().count("Job terminated.\n") == jobs:
        raise SystemExit(f"only {succeeded} of {jobs} jobs succeeded, or the user log is incomplete")
    return rate


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=2000)
    parser.add_argument("--slots", type=int, default=4)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    ratios = []
    with temporary_pool(options.slots) as (client, folder):
        for number in range(1, options.rounds + 1):
            limit = xargs_rate(options.jobs, options.slots)
            rate = roost_rate(client, options.jobs, folder / f"round-{number}.log")
            ratios.append(rate / limit)
            print(f"round {number}: xargs {limit:,.0f}/s, Roost {rate:,.0f}/s, ratio {ratios[-1]:.2f}")
    ratio = statistics.median(ratios)
    print(f"{options.jobs:,} jobs on {options.slots} slots: {ratio:.2f} of xargs (target {TARGET_RATIO})")


if __name__ == "__main__":
    main()
