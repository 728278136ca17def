import asyncio
from functools import partial

from metering.server.connections import Throttle


async def test_a_burst_runs_in_order_and_a_few_calls_at_a_time():
    throttle, done, after_each_turn = Throttle(4), [], []
    for number in range(10):
        throttle.run(partial(done.append, number))
    for _ in range(4):
        after_each_turn.append(len(done))
        await asyncio.sleep(0)
    throttle.run(partial(done.append, 10))
    assert (after_each_turn, done) == ([4, 8, 10, 10], list(range(11)))
