"""Taskiq on Redis streams, acknowledging a message after its task has run."""

import asyncio

import uvloop
from taskiq_redis import RedisStreamBroker

from benchmarks import tally
from benchmarks.systems import System, python_module, redis_url

CONCURRENT_SENDS = 50

# By default the group starts at the stream's end, and would skip a backlog. The rest is for speed.
broker = RedisStreamBroker(
    redis_url(), consumer_id="0", socket_timeout=None, protocol=2, xread_count=1000
)


@broker.task
async def noop(number: int) -> None:
    tally.record(number)


async def _send_concurrently(numbers: range) -> None:
    async def send(share: range) -> None:
        for number in share:
            await noop.kiq(number)

    await asyncio.gather(*(send(numbers[n::CONCURRENT_SENDS]) for n in range(CONCURRENT_SENDS)))


_producer = asyncio.Runner(loop_factory=uvloop.new_event_loop)

SYSTEM = System(
    workers=[
        python_module(
            f"taskiq worker {__name__}:broker --workers 2 --log-level WARNING "
            "--ack-type when_executed --max-async-tasks 20 --max-prefetch 1000 --no-parse"
        )
    ],
    submit=lambda number: _producer.get_loop().run_until_complete(noop.kiq(number)),
    submit_in_bulk=lambda numbers: _producer.run(_send_concurrently(numbers)),
    bulk_count=12_000,
    single_count=4_000,
)
