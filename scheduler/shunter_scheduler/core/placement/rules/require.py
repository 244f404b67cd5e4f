"""`require`: each label must have one of the given values."""

from collections.abc import Sequence

from shunter_protocol.shape import LabelChoices, Shape, WorkerInfo
from shunter_scheduler.core.cluster.room import Room
from shunter_scheduler.core.cluster.workers import Worker
from shunter_scheduler.core.placement.rules.rule import Filter

MOST_VALUES_SHOWN = 3


def unmet_label(require: LabelChoices, info: WorkerInfo) -> str:
    for label, values in require:
        if info.labels.get(label) not in values:
            return label
    return ""


class Require(Filter):
    name = "require"

    def applies_to(self, shape: Shape) -> bool:
        return bool(shape.require)

    def labels(self, shape: Shape) -> LabelChoices:
        return shape.require

    def reject(self, shape: Shape, worker: Worker, room: Room) -> str:
        return unmet_label(shape.require, worker.info)

    def describe(self, shape: Shape, cause: str, workers: Sequence[Worker]) -> str:
        found = sorted({worker.info.labels.get(cause, "not set") for worker in workers})
        return f"{cause} is {_either(found)}, needs {_either(dict(shape.require)[cause])}"


def _either(values: Sequence[str]) -> str:
    if len(values) > MOST_VALUES_SHOWN:
        shown = MOST_VALUES_SHOWN - 1
        values = [*values[:shown], f"{len(values) - shown} others"]
    return " or ".join(values)
