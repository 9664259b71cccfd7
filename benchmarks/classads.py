"""A job's six-clause Requirements, evaluated against a machine, beside `matches` of HTCondor's `classad2`.

Both ads have a hundred more attributes, as real ones do. One of the job's is an expression that the
Requirements refer to. Every call evaluates afresh. The two take turns, and each figure is the best of five.
"""

from collections.abc import Callable, Iterator

import classad2

from benchmarks.measuring import Bench, Row, Target, expect, seconds
from roost.formats.classad import parse

CALLS = 100_000
TURNS = 5
PADDING = "".join(f"Unused{number} = {number};" for number in range(100))
JOB = f"""[
    {PADDING}
    Owner = "alice"; RequestCpus = 1; RequestMemory = 2048; DiskUsage = 1000; RequestDisk = DiskUsage;
    Requirements = (TARGET.Arch == "X86_64") && (TARGET.OpSys == "LINUX") && (TARGET.Disk >= RequestDisk)
        && (TARGET.Memory >= RequestMemory) && (TARGET.Cpus >= RequestCpus) && (TARGET.HasFileTransfer)
]"""
MACHINE = f"""[
    {PADDING}
    Arch = "X86_64"; OpSys = "LINUX"; Cpus = 4; Memory = 16384; Disk = 50000000; HasFileTransfer = true;
    Start = true;
    WithinResourceLimits = MY.Cpus > 0 && TARGET.RequestCpus <= MY.Cpus && MY.Memory > 0
        && TARGET.RequestMemory <= MY.Memory && MY.Disk > 0 && TARGET.RequestDisk <= MY.Disk;
    Requirements = Start && WithinResourceLimits
]"""


def measure(bench: Bench) -> Iterator[Row]:
    calls = bench.size(CALLS)

    def rate(matches: Callable[[], int]) -> float:
        return calls / seconds(lambda: expect("matches", matches(), calls))

    job, machine = parse(JOB).evaluate(), parse(MACHINE).evaluate()
    their_job, their_machine = classad2.ClassAd(JOB), classad2.ClassAd(MACHINE)
    holds, matches = job["Requirements"].holds, their_machine.matches
    turns = [
        (
            rate(lambda: sum(holds(job, machine) for _ in range(calls))),
            rate(lambda: sum(matches(their_job) for _ in range(calls))),
        )
        for _ in range(TURNS)
    ]
    ours, theirs = map(max, zip(*turns, strict=True))
    target = Target("at least", 3, "classad2")
    yield Row(
        "A six-clause Requirements against a machine", ours, "matches/s", {"classad2": theirs}, (target,)
    )
