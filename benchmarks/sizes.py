"""Heavy and light tasks under one memory budget. They sleep, so only their sizes matter."""

import time
from typing import NamedTuple

from benchmarks import tally


class Kind(NamedTuple):
    name: str
    mib: int
    seconds: float


BUDGET_MIB = 3072
HEAVY, LIGHT = Kind("heavy", 1024, 0.4), Kind("light", 256, 0.2)
TASKS = 180  # the two kinds need the same memory-time
# The threads for each kind's queue, in every split of the budget. Heavy ones take light tasks too.
SPLITS = [
    (heavy, (BUDGET_MIB - heavy * HEAVY.mib) // LIGHT.mib)
    for heavy in range(1, BUDGET_MIB // HEAVY.mib + 1)
]


def kind_of(number: int) -> Kind:
    return LIGHT if number % 9 else HEAVY


def run(number: int) -> None:
    time.sleep(kind_of(number).seconds)
    tally.record(number)


def peak_mib(numbers: range) -> int:
    changes = []
    for number, end_ns in zip(numbers, tally.times_ns(numbers), strict=True):
        kind = kind_of(number)
        changes += [(end_ns - kind.seconds * 1e9, kind.mib), (end_ns, -kind.mib)]
    used = peak = 0
    for _, mib in sorted(changes):
        used += mib
        peak = max(peak, used)
    return peak
