"""What CPython documents of `concurrent.futures`, on one machine and on a joined one."""

import asyncio
import concurrent.futures as futures
import itertools
import os
import pickle
import sys
import threading
import time
import traceback

import pytest

import roost
from tests.pools import PATIENCE_S, until, write


def gate(path):
    """A function that returns its argument once the file exists. It is made here to travel by value."""

    def wait(value=None):
        while not os.path.exists(path):
            time.sleep(0.01)
        return value

    return wait


def test_calls_return_and_raise(anywhere):
    class Odd(Exception):
        def __init__(self, number, *, why):
            super().__init__(f"{number} is {why}")
            self.number = number

    def halve(number):
        if number % 2:
            raise Odd(number, why="odd")
        return number // 2

    offset, is_far = 10, anywhere.is_far
    with anywhere.executor() as pool:
        assert isinstance(pool, futures.Executor)
        assert pool.submit(pow, 2, 8).result() == 256
        assert pool.submit(dict, fn=1, self=2).result() == {"fn": 1, "self": 2}
        assert pool.submit(lambda a, b: a is b, *[[1]] * 2).result()
        assert (pool.submit(os.getcwd).result() != os.getcwd()) == is_far
        assert list(pool.map(lambda a, b: a + b + offset, range(3), [5, 6, 7, 8], chunksize=2)) == [
            15,
            17,
            19,
        ]
        assert list(pool.map(abs, range(-3000, 0))) == list(range(3000, 0, -1))
        assert list(pool.map(abs, [])) == []
        assert list(itertools.islice(pool.map(str, itertools.count(), buffersize=2), 3)) == ["0", "1", "2"]

        results = pool.map(halve, [2, 3, 4])
        assert next(results) == 1
        with pytest.raises(Odd, match=r"^3 is odd$") as raised:
            next(results)
        assert raised.value.number == 3
        assert 'raise Odd(number, why="odd")' in "".join(traceback.format_exception(raised.value.__cause__))
        assert pool.submit(open, "/nowhere").exception().errno == 2
        assert pool.submit(exit, 3).exception().code == 3
        with pytest.raises(pickle.PicklingError, match="cannot send back a lock"):
            pool.submit(lambda: threading.Lock()).result()

        async def main():
            loop = asyncio.get_running_loop()
            return await asyncio.gather(*(loop.run_in_executor(pool, halve, each) for each in (4, 8)))

        assert asyncio.run(main()) == [2, 4]
    for late in (lambda: pool.submit(abs, 1), lambda: pool.map(abs, [])):
        with pytest.raises(RuntimeError, match="after shutdown"):
            late()
    pool.shutdown()
    with pytest.raises(ValueError, match="max_workers"):
        anywhere.executor(0)


def test_waiting_cancelling_and_shutting_down(anywhere):
    wait, called = gate(anywhere.shared / "open"), []
    pool = anywhere.executor(1)
    quick, slow = pool.submit(abs, -1), pool.submit(wait, "slow")
    assert futures.wait([quick, slow], return_when=futures.FIRST_COMPLETED) == ({quick}, {slow})
    until(slow.running)
    assert not slow.cancel()
    for impatient in (slow.result, slow.exception, lambda t: next(futures.as_completed([slow], t))):
        with pytest.raises(TimeoutError):
            impatient(0.01)

    unsent, sent, kept = (pool.submit(os.mkdir, anywhere.shared / name) for name in ("a", "b", "kept"))
    assert unsent.cancel()
    until(lambda: sent.id)
    sent.add_done_callback(called.append)
    assert sent.cancel() and sent.cancel() and sent.cancelled() and called == [sent]
    with pytest.raises(futures.CancelledError):
        sent.result()
    assert futures.wait([unsent, sent], 0).done == {unsent, sent}
    with pytest.raises(TimeoutError):
        next(pool.map(os.mkdir, [anywhere.shared / "c"], timeout=0.01))

    kept.add_done_callback(lambda _: 1 / 0)
    kept.add_done_callback(called.append)
    write(anywhere.shared / "open", "")
    assert set(futures.as_completed([slow, kept], PATIENCE_S)) == {slow, kept}
    until(lambda: called == [sent, kept])

    last = pool.submit(gate(anywhere.shared / "again"), "last")
    until(last.running)
    dropped = pool.submit(os.mkdir, anywhere.shared / "d")
    pool.shutdown(wait=False, cancel_futures=True)
    assert dropped.cancelled() and not last.done()
    write(anywhere.shared / "again", "")
    pool.shutdown()
    assert last.result(0) == "last"
    assert {path.name for path in anywhere.shared.iterdir()} == {"open", "again", "kept"}


def test_a_crash_fails_one_call_of_a_batch_and_is_explained(anywhere):
    record = anywhere.shared / "ran"

    def work(number):
        with open(record, "a") as file:
            file.write(f"{number}\n")
        if number == 150:
            os.kill(os.getpid(), 11)
        return 1 / (number - 160)

    with anywhere.executor(1, retries=1) as pool:
        submitted = [pool.submit(work, number) for number in range(300)]
    errors = {number: each.exception() for number, each in enumerate(submitted) if each.exception()}
    assert {number: type(each) for number, each in errors.items()} == {
        150: roost.CallError,
        160: ZeroDivisionError,
    }
    assert "killed by signal 11" in str(errors[150]) and "in work" in str(errors[150].__cause__)
    assert sorted(map(int, record.read_text().split())) == sorted([*range(300), 150, 160])

    calls = anywhere.client.calls(pool.name)
    assert [(call.call, call.status, call.retries) for call in calls if call.status != "returned"] == [
        (150, "failed", 1),
        (160, "raised", 1),
    ]
    assert len(calls) == 300 and len({call.started_at for call in calls}) < 100
    assert all(call.function == "work" and call.duration_s is not None for call in calls)
    assert "signal 11" in anywhere.client.why(submitted[150].id).reason
    assert "298 returned" in anywhere.client.why(pool.name).reason


def test_own_modules_and_large_values_travel(anywhere, monkeypatch):
    write("pack/__init__.py", "")
    write(
        "pack/sums.py",
        "def total(data, n):\n    import late\n    return late.STEP * n + len(data), data * 2\n",
    )
    write("late.py", "STEP = 2\n")
    monkeypatch.syspath_prepend(os.getcwd())
    monkeypatch.delitem(sys.modules, "pack", raising=False)
    monkeypatch.delitem(sys.modules, "pack.sums", raising=False)
    from pack.sums import total

    data = os.urandom(5_000_000)
    with anywhere.executor(2) as pool:
        assert list(pool.map(total, [data] * 2, [1, 2])) == [(5_000_002, data * 2), (5_000_004, data * 2)]
        write("late.py", "STEP = 30\n")
        assert pool.submit(total, b"", 1).result() == (30, b"")
        lacking = pool.submit(__import__, "no_such_package").exception()
    assert isinstance(lacking, ModuleNotFoundError) and "lacks no_such_package" in lacking.__notes__[0]
