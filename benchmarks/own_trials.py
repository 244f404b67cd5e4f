"""Measurements that compare Shunter with itself, or with no queue at all."""

import itertools
import multiprocessing
import time
from collections.abc import Collection

import psutil

from benchmarks import tally
from benchmarks.rig import Rig
from benchmarks.trials import Figures, drain_rate, seconds_to_run, warm_up

SHAPES, GROUPS, PRIORITIES = 20, 100, ("high", "medium", "low")
BURNS = 2000
TURNS = 2000


def mixed(rig: Rig, rows: Collection[str]) -> Figures:
    """Each group uses each priority, and the shapes take turns."""
    from benchmarks.systems.shunter import noop

    def send(numbers: range) -> None:
        queues = GROUPS * len(PRIORITIES)
        for n in range(queues):
            group, priority = divmod(n, len(PRIORITIES))
            options = {"group": f"g{group}", "priority": PRIORITIES[priority]}
            noop.options(memory=f"{100 + n % SHAPES}Mi", **options).map(numbers[n::queues])

    return {"mixed": drain_rate(rig, send, rig.system.bulk_count)}


def crossed(rig: Rig, rows: Collection[str]) -> Figures:
    """Each group uses each priority with every shape, so a queue holds few tasks."""
    from benchmarks.systems.shunter import noop

    def send(numbers: range) -> None:
        every = list(itertools.product(range(SHAPES), range(GROUPS), PRIORITIES))
        for n, (shape, group, priority) in enumerate(every):
            task = noop.options(memory=f"{100 + shape}Mi", group=f"g{group}", priority=priority)
            task.map(numbers[n :: len(every)])

    return {"crossed": drain_rate(rig, send, rig.system.bulk_count)}


def cpu_bound(rig: Rig, rows: Collection[str]) -> Figures:
    from benchmarks.systems.shunter import burn

    with multiprocessing.get_context("fork").Pool(2) as pool:
        start = time.monotonic()
        pool.map(tally.burn, rig.new_numbers(BURNS), chunksize=10)
        bare_s = time.monotonic() - start
    rig.start(rig.system.workers)
    warm_up(rig, burn.map, 50)
    return {"cpu_bound": 100 * bare_s / seconds_to_run(rig, burn.map, rig.new_numbers(BURNS))}


def names(rig: Rig, rows: Collection[str]) -> Figures:
    from benchmarks.systems.shunter import NAMED

    def send(numbers: range) -> None:
        for number in numbers:
            NAMED[number % len(NAMED)].submit(number)

    [worker] = rig.start(rig.system.workers)
    warm_up(rig, rig.system.submit_in_bulk)
    before = {child.pid for child in psutil.Process(worker.pid).children()}
    seconds_to_run(rig, send, numbers := rig.new_numbers(TURNS))
    after = {child.pid for child in psutil.Process(worker.pid).children()}
    return {"names": len((after | set(tally.pids(numbers))) - before)}
