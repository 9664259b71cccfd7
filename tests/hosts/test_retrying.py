"""Requests that are lost, refused or slow."""

import asyncio

import nats.errors
import pytest

from roost.events import retrying


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr(retrying, "ASK_AGAIN_S", 0.001)
    monkeypatch.setattr(retrying, "RETRY_PAUSE_S", 0)


async def test_slow_answer_counts_after_repeats_that_were_refused_and_lost():
    asked, repeated = [], asyncio.Event()

    async def ask():
        asked.append(asyncio.current_task())
        if len(asked) == 1:
            await repeated.wait()
            return "the first"
        if len(asked) == 2:
            raise nats.errors.NoRespondersError
        repeated.set()
        return await asyncio.Future()

    assert await retrying.insist(ask) == "the first"
    await asyncio.wait(asked)
    assert asked[2].cancelled()


async def test_fault_that_is_not_the_broker_s_is_raised():
    async def ask():
        raise KeyError("ours")

    with pytest.raises(KeyError):
        await retrying.insist(ask)
