"""One scheduler with thousands of simulated machines (see `fleet`), each running 20 jobs.

One submission, with a user log, fills the pool and leaves a fifth as many jobs waiting. The full pool is
watched for a while. Then a fifth of the runs end at once, and last the scheduler is killed. The broker, the
other services and the simulated machines share the host's cpus with the scheduler.
"""

import time
from collections.abc import Callable, Iterator

from benchmarks import fleet
from benchmarks.measuring import Bench, Row, expect, seconds, wait_until
from benchmarks.pools import TRIVIAL, Pool, by_process, temporary_pool

MACHINES = 5000
REPLACED_EACH = 4
WATCH_S = 20


class Phase:
    """Waits for something, and meanwhile asks the scheduler a question ten times a second."""

    def __init__(self, pool: Pool, begin: Callable[[], object], is_over: Callable[[], bool]) -> None:
        answers_s = [0.0]

        def look() -> bool:
            answers_s.append(seconds(pool.ask_scheduler))
            return is_over()

        began = time.perf_counter()
        self.cpu_percent = pool.cpu_percent(lambda: (begin(), wait_until(look, 0.1)))
        self.seconds, self.slowest_s = time.perf_counter() - began, max(answers_s)

    def matching(self, matches: int) -> str:
        share = self.cpu_percent["scheduler"]
        return (
            f"{matches / self.seconds:,.0f} matches/s; the scheduler used {share:.0f}% of a cpu, "
            f"{share * self.seconds / matches * 10:.2f} ms a match; its slowest answer {self.slowest_s:.1f} s"
        )


def measure(bench: Bench) -> Iterator[Row]:
    count, watch_s = bench.size(MACHINES), bench.size(WATCH_S)
    slots, replaced = count * fleet.CPUS, count * REPLACED_EACH
    job = TRIVIAL | {"requirements": f"TARGET.{fleet.ATTRIBUTE}", "log": "jobs.log"}
    # As in a shared pool, which is how so many machines come together.
    with temporary_pool(split_services=True) as pool, fleet.joined(pool.home, count) as machines:
        wait_until(lambda: machines.answered.value == count, 0.1)
        submit = lambda: pool.client.submit(job, count=slots + replaced)  # noqa: E731
        fill = Phase(pool, submit, lambda: machines.started.value >= slots)
        work = f"Fill {count:,} simulated machines with {slots:,} jobs, submit to last start"
        yield Row(work, fill.seconds, "s", note=fill.matching(slots))

        expect("running jobs", sum(row.running for row in pool.client.summary()), slots)
        until = time.monotonic() + watch_s
        full = Phase(pool, lambda: None, lambda: time.monotonic() > until)
        others = by_process({name: share for name, share in full.cpu_percent.items() if name != "scheduler"})
        note = f"its slowest answer {full.slowest_s:.2f} s; {others}"
        yield Row(
            "The scheduler's share of a cpu in that full pool", full.cpu_percent["scheduler"], "%", note=note
        )
        memory_mb = pool.memory_mb()
        yield Row("Its memory", memory_mb.pop("scheduler"), "MB", note=by_process(memory_mb))

        end = lambda: setattr(machines.runs_to_end, "value", REPLACED_EACH)  # noqa: E731
        turn = Phase(pool, end, lambda: machines.started.value >= slots + replaced)
        yield Row(
            f"Replace {replaced:,} runs that end at once", turn.seconds, "s", note=turn.matching(replaced)
        )

        expect("completed jobs", sum(row.succeeded for row in pool.client.summary(scope="history")), replaced)
        restart_s = pool.restart_scheduler()
        absences = len(list(pool.client.events(types=["machine_absent"])))
        note = f"{absences:,} machines were taken for absent in the whole run"
        yield Row("Scheduler restart in that full pool", restart_s, "s", note=note)
