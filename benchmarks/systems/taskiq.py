"""Taskiq on Redis streams, acknowledging a message after its task has run."""

import asyncio

from taskiq_redis import RedisStreamBroker

from benchmarks import tally
from benchmarks.systems import (
    SLEEP_S,
    System,
    Work,
    producer_loop,
    python_module,
    redis_url,
    send_concurrently,
)

CONCURRENT_SENDS = 50

# By default the group starts at the stream's end, and would skip a backlog. The rest is for speed.
broker = RedisStreamBroker(
    redis_url(), consumer_id="0", socket_timeout=None, protocol=2, xread_count=1000
)


@broker.task
async def noop(number: int) -> None:
    tally.record(number)


@broker.task
async def sleeper(number: int) -> None:
    await asyncio.sleep(SLEEP_S)
    tally.record(number)


def _workers(at_once: int) -> list[list[str]]:
    return [
        python_module(
            f"taskiq worker {__name__}:broker --workers 2 --log-level WARNING "
            f"--ack-type when_executed --max-async-tasks {at_once} --max-prefetch 1000 --no-parse"
        )
    ]


SYSTEM = System(
    workers=_workers(20),
    submit=lambda number: producer_loop().run_until_complete(noop.kiq(number)),
    submit_in_bulk=send_concurrently(noop.kiq, CONCURRENT_SENDS),
    submit_async=noop.kiq,
    bulk_count=12_000,
    single_count=4_000,
    sleepers=Work(_workers(1000), send_concurrently(sleeper.kiq, CONCURRENT_SENDS)),
)
