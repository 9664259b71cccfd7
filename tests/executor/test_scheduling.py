"""The scheduler's decisions about executors, with no I/O."""

import pytest

from roost.events import models as ev
from roost.events.commits import encode_event
from roost.events.errors import RefusedError
from roost.protocol import commands, privacy
from roost.protocol import executors as requests
from roost.protocol.calls import Caller
from roost.protocol.selection import Selection
from roost.services.model.world import State
from tests.scheduler.simulation import Simulation

JOB = {"RequestCpus": 1, "RequestMemory": 1, "RequestDisk": 1}
PACK, RESULTS = f"{'a' * 32}-1", f"{'b' * 32}-1"


class Pool(Simulation):
    def ask(self, kind, user="ada", job=None, **fields):
        run = job and self.start(job).run_id
        self.calls += 1
        caller = Caller(user, str(self.calls), is_service=bool(job))
        self.record(self.core.command(kind(run=run, **fields), caller, self.now))

    def open(self, client="c", name=None, job=None, max_workers=None, **attributes):
        options = {"submit_host": "host", "variables": PACK, "retries": 0, "keep_s": 100.0}
        request = requests.OpenExecutor(
            client=client,
            name=name,
            job=JOB | attributes,
            max_workers=max_workers,
            run=job and self.start(job).run_id,
            **options,
        )
        self.record(self.core.command(request, Caller("ada", "open", is_service=bool(job)), self.now))
        return self.core.dispatcher.opened_by(client, "ada")

    def add(self, executor, keys, client="c", **more):
        fields = {"keys": list(keys), "functions": ["f"] * len(keys), "pack": PACK, "uses": []}
        self.ask(requests.SubmitCalls, executor=executor.number, client=client, **fields, **more)

    def take(self, job, most=1):
        self.ask(requests.TakeCalls, job=job, most=most, idle_s=0.0)
        return self.core.state.executors.workers[tuple(map(int, job.split(".")))]

    def finish(self, job):
        worker = self.take(job)
        ended = [(number, "returned", None, 0.0) for number in worker.calls]
        # A request may arrive twice.
        for _ in range(2):
            fields = {"batch": worker.batch, "ended": ended, "pack": RESULTS, "uses": [], "given_back": []}
            self.ask(requests.ReportCalls, job=job, **fields)

    def check_replay(self):
        state = State()
        for _, at, events in self.log:
            for event in events:
                state.apply(event, at)
        replayed, live = (
            {
                number: (each.version, statuses(each), each.pieces, each.idle)
                for number, each in of.executors.live.items()
            }
            for of in (state, self.core.state)
        )
        assert replayed == live


def statuses(executor):
    return [call.status for _, call in sorted(executor.calls.items())]


@pytest.fixture
def one():
    yield (pool := Pool(machines=[("a", 1)]))
    pool.check_replay()


def test_the_call_that_ends_a_worker_is_found_among_its_batch(one):
    executor = one.open(max_workers=1)
    one.add(executor, "abcdef")
    assert list(one.take("1.0", 10).calls) == list(one.take("1.0", 10).calls) == [0, 1, 2]
    one.exit("1.0", 9)
    assert list(one.take("2.0", 10).calls) == [0]
    one.finish("2.0")
    assert list(one.take("2.0", 10).calls) == [1]
    one.exit("2.0", 9)
    assert statuses(executor) == ["returned", "failed", *["waiting"] * 4]
    assert executor.calls[1].reason == "Worker 2.0 on a exited with code 9"


def test_an_evicted_worker_gives_its_call_back(one):
    one.add(executor := one.open(), "a")
    one.take("1.0")
    one.report(one.start("1.0"), ev.RunEvicted, reason="the owner is back")
    assert statuses(executor) == ["waiting"]
    one.finish("1.0")
    assert statuses(executor) == ["returned"]


def test_a_machine_without_the_interpreter_is_avoided():
    pool = Pool(machines=[("a", 1), ("b", 1)])
    pool.add(executor := pool.open(RoostPython="/py"), "a")
    tried = []
    while pool.running():
        tried.append(pool.start(job := pool.running()[0]).machine)
        pool.exit(job, 127)
    assert set(tried) == {"a", "b"} and len(tried) < 6
    assert "found no interpreter /py" in executor.calls[0].reason


def test_a_call_that_two_programs_want_is_cancelled_by_neither_alone(one):
    executor = one.open("c", "fits")
    one.open("d", "fits")
    for client, keys in [("c", "ab"), ("c", "ab"), ("d", "b")]:
        one.add(executor, keys, client)
    one.ask(requests.CancelCalls, executor=executor.number, client="c", calls=[0, 1])
    assert statuses(executor) == ["cancelled", "waiting"]


def test_a_changed_program_does_not_wait_behind_the_calls_of_the_last(one):
    one.add(executor := one.open("c", "fits"), "abc")
    one.open("d", "fits")
    one.add(executor, "cd", "d")
    assert not one.take("1.0").calls and one.core.dispatcher.is_to_leave(one.take("1.0"))
    one.exit("1.0")
    for _ in "cd":
        one.finish(one.running()[0])
    assert statuses(executor) == ["waiting", "waiting", "returned", "returned"]


def test_results_go_when_their_time_is_up_and_a_nameless_executor_with_its_program(one):
    named, nameless = one.open("c", "fits"), one.open("d")
    one.add(named, "ab")
    one.finish("1.0")
    one.tick(60)
    one.finish("1.0")
    one.add(nameless, "a", "d")
    one.tick(60)
    assert list(named.calls) == [1] and dict(named.pieces) == {RESULTS: 1}
    one.tick(60)
    assert list(one.core.state.executors.live) == [nameless.number]
    one.tick(900)
    assert not one.core.state.executors.live


def test_a_program_that_cannot_be_told_what_it_missed_is_refused(one):
    one.add(executor := one.open("c", "fits"), "ab")
    one.finish("1.0")
    one.tick(60)
    one.finish("1.0")
    one.tick(60)
    for version, words in [(2, "away for longer"), (executor.version + 1, "restored from a backup")]:
        with pytest.raises(RefusedError, match=words):
            one.ask(requests.WatchCalls, executor=executor.number, client="c", version=version)
    one.ask(requests.WatchCalls, executor=executor.number, client="c", version=executor.version)


def test_news_comes_in_pages_with_each_call_as_it_now_is(one):
    one.add(executor := one.open(), "abcde")
    one.finish("1.0")
    pages, version = [], 0
    while version < executor.version:
        calls, version = executor.changed_after(version, most=2)
        pages.append([call.number for call in calls])
    assert pages == [[1, 2], [3, 4], [0]]
    one.ask(requests.WatchCalls, executor=executor.number, client="c", version=version)
    assert list(executor.calls) == [1, 2, 3, 4]


def test_removing_one_worker_of_several_fails_only_its_call():
    pool = Pool(machines=[("a", 2)])
    pool.add(executor := pool.open(max_workers=2, MaxCpuTime=100), "abcd")
    pool.take("1.0")
    pool.take("2.0")
    pool.command(commands.Act("remove", Selection.of("1.0")))
    pool.report(pool.start("1.0"), ev.RunEvicted, reason="removed")
    # With a limit on its time, a worker takes no second call.
    pool.finish("2.0")
    pool.exit("2.0")
    assert statuses(executor) == ["failed", "returned", "waiting", "waiting"] and pool.running()


def test_only_its_owner_and_the_job_that_opened_it_use_an_executor(one):
    parent, executor = one.submit(1, {}), one.open()
    for who in ({"user": "ben"}, {"job": f"{parent}.0"}, {"user": "ben", "job": f"{parent}.0"}):
        with pytest.raises(RefusedError):
            one.add(executor, "a", **who)
    with pytest.raises(RefusedError, match="only its machine"):
        one.command(requests.TakeCalls(run=(parent, 0, 1), most=1, idle_s=0.0))
    with pytest.raises(RefusedError, match="administrator"):
        one.command(requests.DropExecutor(executor.name, "ada"), "ben")


def test_others_see_no_digest_of_a_value(one):
    one.add(one.open(Environment="TOKEN=secret"), ["secret-key"])
    one.finish("1.0")
    for query in ("SELECT data FROM events WHERE starts_with(type, 'calls_')", "FROM calls"):
        assert one.views().sql(query).rows
    events = [event for _, _, each in one.log for event in each if isinstance(event, ev.ExecutorEvent)]
    shown = [privacy.censor_event(event.type, encode_event(event).decode()) for event in events]
    assert "secret" not in str(shown) and not {PACK, RESULTS} & set(str(shown[1:]).split('"'))


def test_a_parent_lends_its_cpu_and_parents_that_hold_all_memory_are_told(one):
    parent = f"{one.submit(1, {'RequestMemory': 600})}.0"
    small, large = one.open("c", job=parent), one.open("d", job=parent, RequestMemory=600)
    one.add(small, "a", job=parent)
    one.add(large, "a", "d", job=parent)
    assert one.running() == [parent, "2.0"] and one.core.pool.machines["a"].free("cpus") == 0
    one.finish("2.0")
    one.command(commands.Act("suspend", Selection.of(parent)))
    one.exit("2.0")
    assert one.why(parent).status == "suspended"
    one.tick(11)
    assert statuses(large) == ["failed"] and "keeps its memory" in large.calls[0].reason
