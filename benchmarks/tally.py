"""When and where each numbered task ran, in a file that all processes map.

Every system's task is `record`, so all are counted alike and without help from Redis.
Each task has its own cells: there is no lock, and a task that runs twice counts once.
"""

import functools
import mmap
import os
import time
from pathlib import Path

FILE_VARIABLE = "BENCH_TALLY_FILE"
MOST_TASKS = 1_200_000
BURN_S = 0.01


def create(file: Path) -> None:
    file.touch()
    os.truncate(file, 2 * 8 * MOST_TASKS)
    os.environ[FILE_VARIABLE] = str(file)


@functools.cache
def _columns() -> tuple[memoryview, memoryview]:
    with open(os.environ[FILE_VARIABLE], "r+b") as file:
        cells = memoryview(mmap.mmap(file.fileno(), 0)).cast("q")
    return cells[:MOST_TASKS], cells[MOST_TASKS:]


def record(number: int) -> None:
    times_ns, pids = _columns()
    pids[number] = os.getpid()
    times_ns[number] = time.monotonic_ns()


def burn(number: int) -> None:
    until = time.thread_time() + BURN_S
    while time.thread_time() < until:
        sum(range(1000))
    record(number)


def times_ns(numbers: range) -> memoryview:
    """0 for a task that has not run."""
    return _columns()[0][numbers.start : numbers.stop]


def pids(numbers: range) -> memoryview:
    return _columns()[1][numbers.start : numbers.stop]


def all_ran(numbers: range) -> bool:
    return all(reversed(times_ns(numbers)))  # backwards, so that "no" is quick
