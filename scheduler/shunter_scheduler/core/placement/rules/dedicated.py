"""A dedicated worker takes only tasks that require each of its dedicated labels."""

from collections.abc import Hashable

from shunter_protocol.shape import LabelChoices, Shape, WorkerInfo
from shunter_scheduler.core.cluster.room import Room
from shunter_scheduler.core.cluster.workers import Worker
from shunter_scheduler.core.placement.rules.rule import Filter


def unasked_dedication(require: LabelChoices, info: WorkerInfo) -> str:
    for label, value in sorted(info.dedicated.items()) if info.dedicated else ():
        if value not in dict(require).get(label, ()):
            return f"{label}={value}"
    return ""


class Dedicated(Filter):
    name = "dedicated"

    def trait(self, worker: Worker) -> Hashable:
        return tuple(sorted(worker.info.dedicated.items()))

    def reject(self, shape: Shape, worker: Worker, room: Room) -> str:
        if pair := unasked_dedication(shape.require, worker.info):
            return f"dedicated to {pair}"
        return ""
