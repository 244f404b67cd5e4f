"""The measurements. A task counts as done when its body has run."""

import random
import statistics
import time
from collections.abc import Callable, Collection

from benchmarks import tally
from benchmarks.rig import Rig, rig_for
from benchmarks.waiting import until

WARM_UP_TASKS = 200
LATENCY_SAMPLES = 200
IDLE_GAP_S = (0.01, 0.02)
SETTLED_BYTES = 4096
SETTLE_S = 0.25

Figures = dict[str, float]
Trial = Callable[[Rig, Collection[str]], Figures]


def run(trial: Trial, system: str, rows: Collection[str]) -> Figures:
    with rig_for(system) as rig:
        return trial(rig, rows)


def drain(rig: Rig, rows: Collection[str]) -> Figures:
    """Workers meet tasks that were queued while none ran.

    To leave start-up out, the clock starts once both processes have run a task.
    """
    numbers = rig.new_numbers(rig.system.bulk_count)
    rig.system.submit_in_bulk(numbers)
    until(lambda: rig.system.has_queued(len(numbers)), "the backlog to be queued")
    rig.start(rig.system.workers)
    rig.wait_for(numbers)
    runs = sorted(zip(tally.times_ns(numbers), tally.pids(numbers), strict=True))
    first_run_of = {pid: place for place, (_, pid) in reversed(list(enumerate(runs)))}
    # A process that joins very late must not leave too little to measure.
    timed = runs[min(max(first_run_of.values()), len(runs) // 2) :]
    return {"drain": (len(timed) - 1) * 1e9 / (timed[-1][0] - timed[0][0])}


def live(rig: Rig, rows: Collection[str]) -> Figures:
    """Tasks are sent to workers that are warm and idle."""
    rig.start(rig.system.workers)
    _warm_up(rig)
    figures = _idle_latency(rig) if "latency" in rows else {}
    if "submit" in rows:
        figures["submit"] = _end_to_end(rig, _submit_each(rig), rig.system.single_count)
    if "map" in rows:
        figures["map"] = _end_to_end(rig, rig.system.submit_in_bulk, rig.system.bulk_count)
    return figures


def memory(rig: Rig, rows: Collection[str]) -> Figures:
    """How much Redis grows for each task that has no worker to run it."""

    def bytes_after(send: Callable[[range], object], count: int) -> int:
        numbers = rig.new_numbers(count)
        send(numbers)
        until(lambda: rig.system.has_queued(numbers.stop), "the backlog to be queued")
        return _settled_bytes(rig)

    count = rig.system.single_count
    # The first tasks also pay for scripts, queues and the server's statistics.
    before = bytes_after(_submit_each(rig), WARM_UP_TASKS)
    between = bytes_after(_submit_each(rig), count)
    after = bytes_after(rig.system.submit_in_bulk, count)
    return {"bytes": (between - before) / count, "bytes_in_bulk": (after - between) / count}


def _submit_each(rig: Rig) -> Callable[[range], None]:
    def send(numbers: range) -> None:
        for number in numbers:
            rig.system.submit(number)

    return send


def _warm_up(rig: Rig) -> None:
    seen: set[int] = set()

    def both_have_run() -> bool:
        numbers = rig.new_numbers(WARM_UP_TASKS)
        rig.system.submit_in_bulk(numbers)
        rig.wait_for(numbers)
        seen.update(tally.pids(numbers))
        return len(seen) >= 2

    until(both_have_run, "two processes to run tasks", poll_s=0.1)


def _end_to_end(rig: Rig, send: Callable[[range], object], count: int) -> float:
    numbers = rig.new_numbers(count)
    start_ns = time.monotonic_ns()
    send(numbers)
    rig.wait_for(numbers)
    return count * 1e9 / (max(tally.times_ns(numbers)) - start_ns)


def _idle_latency(rig: Rig) -> Figures:
    delays_ms = []
    for _ in range(LATENCY_SAMPLES):
        numbers = rig.new_numbers(1)
        start_ns = time.monotonic_ns()
        rig.system.submit(numbers.start)
        time.sleep(random.uniform(*IDLE_GAP_S))  # at random, so as not to keep step with a poll
        rig.wait_for(numbers)
        delays_ms.append((tally.times_ns(numbers)[0] - start_ns) / 1e6)
    p99 = statistics.quantiles(delays_ms, n=100, method="inclusive")[-1]
    return {"latency": statistics.median(delays_ms), "latency_p99": p99}


def _settled_bytes(rig: Rig) -> int:
    readings: list[int] = []

    def settled() -> bool:
        readings.append(rig.redis_bytes())
        return len(readings) > 1 and abs(readings[-1] - readings[-2]) < SETTLED_BYTES

    until(settled, "Redis's memory to settle", poll_s=SETTLE_S)
    return readings[-1]


TRIAL_OF_ROW: dict[str, Trial] = {
    "drain": drain,
    "map": live,
    "submit": live,
    "latency": live,
    "bytes": memory,
}
