"""SAQ on Redis, keeping no results."""

import asyncio
from typing import Any

import uvloop
from saq import Queue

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

CONCURRENT_SENDS = 20
KEEP_NOTHING = -1

asyncio.set_event_loop_policy(uvloop.EventLoopPolicy())
queue = Queue.from_url(f"{redis_url()}?protocol=2&max_connections=2000&socket_timeout=600")


async def noop(_: object, *, number: int) -> None:
    tally.record(number)


async def sleeper(_: object, *, number: int) -> None:
    await asyncio.sleep(SLEEP_S)
    tally.record(number)


few = {"queue": queue, "functions": [noop, sleeper], "concurrency": 20}
many = few | {"concurrency": 200}


def _submitter(name: str) -> Any:
    return lambda number: queue.enqueue(name, number=number, ttl=KEEP_NOTHING)


def _workers(settings: str) -> list[list[str]]:
    return [python_module(f"saq {__name__}.{settings} --quiet")] * 2


_submit = _submitter("noop")

SYSTEM = System(
    workers=_workers("few"),
    submit=lambda number: producer_loop().run_until_complete(_submit(number)),
    submit_in_bulk=send_concurrently(_submit, CONCURRENT_SENDS),
    submit_async=_submit,
    bulk_count=5_000,
    single_count=3_000,
    sleepers=Work(_workers("many"), send_concurrently(_submitter("sleeper"), CONCURRENT_SENDS)),
)
