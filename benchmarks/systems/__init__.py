"""One module per task queue. Each is the workers' app too, and has a `SYSTEM`."""

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

NAMES = ("shunter", "dramatiq", "taskiq", "celery")
URL_VARIABLE = "BENCH_REDIS_URL"


@dataclass(frozen=True)
class System:
    """Its one task takes a number and calls `tally.record` with it."""

    workers: Sequence[Sequence[str]]  # commands that give two task-running processes in all
    submit: Callable[[int], object]
    submit_in_bulk: Callable[[range], object]  # its fastest way that keeps each call a task
    # Each of these two should take a few seconds.
    bulk_count: int
    single_count: int
    env: Mapping[str, str] = field(default_factory=dict)
    services: Sequence[Sequence[str]] = ()  # commands that run even while no worker does
    prepare: Callable[[], object] = lambda: None  # once the services are started
    has_queued: Callable[[int], bool] = lambda count: True  # the services have caught up


def redis_url() -> str:
    return os.environ[URL_VARIABLE]


def python_module(arguments: str) -> list[str]:
    return [sys.executable, "-m", *arguments.split()]
