"""One module per task queue. Each is the workers' app too, and has a `SYSTEM`."""

import asyncio
import functools
import os
import sys
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field

import uvloop

NAMES = ("shunter", "dramatiq", "taskiq", "celery", "saq", "dask", "bare")
URL_VARIABLE = "BENCH_REDIS_URL"
SLEEPERS, SLEEP_S = 5000, 0.1

Commands = Sequence[Sequence[str]]
SendMany = Callable[[range], object]


@dataclass(frozen=True)
class Work:
    """Workers for one kind of task, and the fastest way to send many of it."""

    workers: Commands
    send: SendMany


@dataclass(frozen=True)
class System:
    """Each task takes a number, and calls `tally.record` with it."""

    workers: Commands  # they give two task-running processes in all
    submit: Callable[[int], object]
    submit_in_bulk: SendMany  # its fastest way that keeps each call a task
    # Each of these two should take a few seconds.
    bulk_count: int
    single_count: int
    submit_async: Callable[[int], Awaitable[object]] | None = None  # else coroutines call `submit`
    sleepers: Work | None = None  # tasks that sleep for SLEEP_S, as many at once as is fastest
    sized: Sequence[Work] = ()  # each way to run `benchmarks.sizes` within its budget
    uses_redis: bool = True
    env: Mapping[str, str] = field(default_factory=dict)
    services: Commands = ()  # they run even while no worker does
    prepare: Callable[[], object] = lambda: None  # once the services are started
    finish: Callable[[], object] = lambda: None  # before they are ended
    has_queued: Callable[[int], bool] = lambda count: True  # the services have caught up


def redis_url() -> str:
    return os.environ[URL_VARIABLE]


def python_module(arguments: str) -> list[str]:
    return [sys.executable, "-m", *arguments.split()]


@functools.cache
def producer_loop() -> asyncio.AbstractEventLoop:
    return uvloop.new_event_loop()


def send_concurrently(submit: Callable[[int], Awaitable[object]], senders: int) -> SendMany:
    async def send_share(share: range) -> None:
        for number in share:
            await submit(number)

    async def send(numbers: range) -> None:
        await asyncio.gather(*(send_share(numbers[n::senders]) for n in range(senders)))

    return lambda numbers: producer_loop().run_until_complete(send(numbers))
