"""How long tasks take, and what that costs their share of the cluster."""

import math
from dataclasses import dataclass

from shunter_protocol.options import Options
from shunter_protocol.shape import MILLI_PER_CARD
from shunter_scheduler.core.cluster.workers import Cluster

STAGE_WORK_US = 15_000
# Each stage leaves its slot idle for a round trip. Where no slot will lack work, stages grow.
DEEP_STAGE_WORK_US = 400_000
STAGES_LEFT_PER_SLOT = 3
MOST_TURN_TASKS = 3072  # of all the stages that a slot is given at once
OVERHEAD_US = 10  # of a task that does nothing; no task is free
UNMEASURED_US = 100_000
REMEMBERED = 20_000


@dataclass(slots=True)
class _Mean:
    us: float = 0
    samples: int = 0


class Usage:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._means: dict[tuple[str, str | None], _Mean] = {}  # least recently measured first
        self._totals = (1, 1, 1)
        self._totals_at = -1

    def measured(self, task: str, group: str, tasks: int, busy_us: int) -> None:
        for key in ((task, None), (task, group)):
            mean = self._means[key] = self._means.pop(key, _Mean())
            mean.samples += tasks
            # A few tasks move it a little, and a whole stage's work moves it a lot.
            weight = max(tasks / mean.samples, min(0.5, max(tasks / 32, busy_us / STAGE_WORK_US)))
            mean.us += (busy_us / tasks + OVERHEAD_US - mean.us) * weight
        while len(self._means) > REMEMBERED:
            del self._means[next(iter(self._means))]

    def estimate(self, task: str, options: Options, waiting: int) -> tuple[float, int]:
        """The time of one task in µs, and how many of those that are `waiting` make a stage."""
        mean = self._means.get((task, options.share)) or self._means.get((task, None))
        if mean is None:
            return UNMEASURED_US, 1
        trusted = 4 * self._means.get((task, None), mean).samples
        work_us = waiting * mean.us * self.share(options) / STAGES_LEFT_PER_SLOT
        work_us = max(STAGE_WORK_US, min(work_us, DEEP_STAGE_WORK_US))
        return mean.us, max(1, min(int(work_us / mean.us), trusted, MOST_TURN_TASKS))

    def task_ms(self, task: str) -> int:
        """0 if it has not been measured."""
        mean = self._means.get((task, None))
        return math.ceil(mean.us / 1000) if mean else 0

    def share(self, options: Options) -> float:
        """The largest part of any one resource of the cluster that one call takes up."""
        if self._totals_at != self._cluster.roster_generation:
            self._totals_at = self._cluster.roster_generation
            infos = [worker.info for worker in self._cluster.workers.values()]
            self._totals = (
                sum(info.cpu_milli for info in infos) or 1,
                sum(info.memory_bytes for info in infos) or 1,
                sum(len(info.cards) for info in infos) * MILLI_PER_CARD or 1,
            )
        (cpu, memory, gpu), size = self._totals, options.size
        parts = size.cpu_milli / cpu, size.memory_bytes / memory, size.gpu_milli / gpu
        return max(parts) / options.concurrency
