"""The packing policy: strand the least GPU for the mix seen so far, then fit tightest."""

from collections.abc import Hashable

from shunter_protocol.shape import LabelChoices, Shape, WorkerInfo
from shunter_scheduler.core.cluster.room import Room
from shunter_scheduler.core.cluster.workers import Worker
from shunter_scheduler.core.placement.mix import SAMPLE_SIZE, Mix
from shunter_scheduler.core.placement.rules.dedicated import unasked_dedication
from shunter_scheduler.core.placement.rules.require import unmet_label
from shunter_scheduler.core.placement.rules.rule import Fit, Policy
from shunter_scheduler.core.placement.usable import Demand, Survey

MOST_WORKERS_SURVEYED = 32_768
MOST_DEMANDS = 1024


class Packing(Policy):
    name = "packing"

    def __init__(self) -> None:
        self._mix = Mix()
        self._requires: list[LabelChoices] = []  # those of the sample
        self._labels: LabelChoices = ()
        self._demands: dict[tuple[bool, ...], Demand] = {}  # by which of those a worker meets
        self._surveys: dict[str, tuple[WorkerInfo, Demand, Survey]] = {}  # each worker's latest

    def labels(self, shape: Shape) -> LabelChoices:
        return self._labels

    def trait(self, worker: Worker) -> Hashable:
        return worker.info.cards, tuple(sorted(worker.info.dedicated.items()))

    def arrived(self, shape: Shape, count: int) -> bool:
        size = shape.size
        if not (size.gpu_milli or size.gpu_memory_bytes):
            return False
        if not self._mix.add((size, shape.require), count):
            return False
        self._requires = sorted({require for _, require in self._mix.sample})
        self._labels = tuple(sorted({choice for require in self._requires for choice in require}))
        self._demands.clear()
        self._surveys.clear()
        return True

    def fit(self, shape: Shape, worker: Worker, room: Room) -> Fit:
        if not any(room.card_milli):
            return (0, 0, room.cpu_milli, room.memory_bytes), ()
        info = worker.info
        known = self._surveys.get(info.id)
        if known is None or known[0] is not info or known[2].room != room:
            if len(self._surveys) >= MOST_WORKERS_SURVEYED:
                self._surveys.clear()
            demand = known[1] if known and known[0] is info else self._demand_on(info)
            known = self._surveys[info.id] = (info, demand, Survey(demand, room, info.cards))
        survey = known[2]
        loss, cards = survey.loss(shape.size)
        # Whole milli-GPUs, so that the noise of floats does not break ties.
        return (round(loss / SAMPLE_SIZE), survey.gpu, room.cpu_milli, room.memory_bytes), cards

    def praise(self, shape: Shape, worker: Worker) -> str:
        return "strands the least gpu" if self._mix.sample and worker.info.cards else "tightest fit"

    def _demand_on(self, info: WorkerInfo) -> Demand:
        met = tuple([_allows(info, require) for require in self._requires])
        if met not in self._demands:
            if len(self._demands) >= MOST_DEMANDS:
                self._demands.clear()
            is_met = dict(zip(self._requires, met, strict=True))
            sample = self._mix.sample.items()
            self._demands[met] = Demand([(size, n) for (size, r), n in sample if is_met[r]])
        return self._demands[met]


def _allows(info: WorkerInfo, require: LabelChoices) -> bool:
    return not (unmet_label(require, info) or unasked_dedication(require, info))
