"""Workers that take no new work: for good, or for a while."""

from collections.abc import Hashable

from shunter_protocol.shape import Shape
from shunter_scheduler.core.cluster.room import Room
from shunter_scheduler.core.cluster.workers import Worker
from shunter_scheduler.core.placement.rules.rule import Filter


class NotDraining(Filter):
    name = "draining"

    def trait(self, worker: Worker) -> Hashable:
        return worker.draining

    def reject(self, shape: Shape, worker: Worker, room: Room) -> str:
        return "draining" if worker.draining else ""


class NotSetAside(Filter):
    name = "set_aside"
    outlook = "busy"

    def trait(self, worker: Worker) -> Hashable:
        return worker.set_aside

    def reject(self, shape: Shape, worker: Worker, room: Room) -> str:
        return "set aside for now" if worker.set_aside else ""
