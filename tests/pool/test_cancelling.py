import asyncio

from roost.protocol.cancelling import end_tasks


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
