"""What a benchmark is given, and what it gives back.

A benchmark is a module with `measure(bench: Bench) -> Iterator[Row]`, named in `__main__.py`. Its docstring
is its method.
"""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

from benchmarks import peers

SLOTS = 4
JOB = "/bin/true"
# Short workloads are run so many times, and the median counts.
ROUNDS = 3
# Before each job that is timed alone.
PAUSE_S = 1.0
# Jobs that match no machine, and whose arguments and outputs differ.
WAITING = {
    "requirements": "TARGET.NoSuchThing =?= true",
    "arguments": "$(Cluster) $(Process)",
    "output": "out.$(Cluster).$(Process)",
    "log": "waiting.log",
}


@dataclass(frozen=True)
class Bench:
    scale: float = 1.0
    peers: tuple[str, ...] = ()
    """Those that are both wanted and installed."""

    def size(self, full: int, least: int = 1) -> int:
        return max(least, round(full * self.scale))

    def peer(self, name: str, workload: str, count: int) -> dict[str, float]:
        """The figures of a workload in `peers/`, measured once in a run. Empty if the peer is absent.

        For example, HTCondor's `history` gives `query_s` and `sum_s`, and its `bulk` gives `list_s`.
        """
        return peers.run(name, workload, count) if name in self.peers else {}

    def seconds_of_peers(self, workload: str, count: int) -> dict[str, float | None]:
        """For a workload that all can run, and for which HTCondor is tuned."""
        labels = {name: name.replace("HTCondor", "tuned HTCondor") for name in peers.NAMES}
        return {label: self.peer(name, workload, count).get("seconds") for name, label in labels.items()}


@dataclass(frozen=True)
class Target:
    """`at least` and `at most` bound Roost's figure over the other's; `faster`, the other's over Roost's."""

    kind: Literal["at least", "at most", "faster"]
    ratio: float
    against: str


@dataclass(frozen=True)
class Row:
    work: str
    """With the size that was really used."""
    roost: float | None
    unit: str
    """Such as `s`, `jobs/s` or `MB`. Short times are shown in ms."""
    others: dict[str, float | None] = field(default_factory=dict)
    """Limits, peers and baselines, in the same unit and from this run. None stands for an absent peer."""
    targets: tuple[Target, ...] = ()
    note: str = ""

    def ratio(self, target: Target) -> float | None:
        if (other := self.others[target.against]) is None or self.roost is None:
            return None
        above, below = (other, self.roost) if target.kind == "faster" else (self.roost, other)
        return above / below if below else None

    def meets(self, target: Target) -> bool | None:
        if (ratio := self.ratio(target)) is None:
            return None
        return ratio <= target.ratio if target.kind == "at most" else ratio >= target.ratio


def seconds(action: Callable[[], object]) -> float:
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


def median_seconds(action: Callable[[], object], samples: int, pause_s: float = 0) -> float:
    times = []
    for _ in range(samples):
        time.sleep(pause_s)
        times.append(seconds(action))
    return statistics.median(times)


def expect(what: str, found: object, wanted: object) -> None:
    """A figure counts only if the work was done."""
    if found != wanted:
        raise RuntimeError(f"{what}: found {found!r}, expected {wanted!r}")


def wait_until(condition: Callable[[], object], poll_s: float = 0.01, patience_s: float = 900) -> None:
    deadline = time.monotonic() + patience_s
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"still waiting after {patience_s} s")
        time.sleep(poll_s)
