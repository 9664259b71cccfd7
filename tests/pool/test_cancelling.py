import asyncio
import gc

from roost.protocol.cancelling import abandon, end_tasks


async def test_a_task_ends_although_its_answer_comes_with_the_cancellation():
    answer, is_waiting = asyncio.get_running_loop().create_future(), asyncio.Event()

    async def watch():
        is_waiting.set()
        await asyncio.wait_for(answer, 600)
        await asyncio.Event().wait()

    task = asyncio.create_task(watch())
    await is_waiting.wait()
    answer.set_result(None)
    await end_tasks([task])
    assert task.cancelled()


async def test_a_task_that_fails_as_it_is_abandoned_is_not_complained_of(caplog):
    answer, is_waiting = asyncio.get_running_loop().create_future(), asyncio.Event()

    async def ask():
        is_waiting.set()
        await asyncio.wait_for(answer, 600)
        raise OSError("nobody answers")

    task = asyncio.create_task(ask())
    await is_waiting.wait()
    answer.set_result(None)
    abandon(task)
    await asyncio.wait([task])
    del task
    gc.collect()
    assert "nobody answers" not in caplog.text
