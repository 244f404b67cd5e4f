"""A task goes only to a worker that has its code."""

from collections.abc import Hashable

from shunter_protocol.names import COMMAND_TASK
from shunter_protocol.shape import Shape
from shunter_scheduler.core.cluster.room import Room
from shunter_scheduler.core.cluster.workers import Worker
from shunter_scheduler.core.placement.rules.rule import Filter


class HasCode(Filter):
    name = "code"

    def trait(self, worker: Worker) -> Hashable:
        return worker.info.tasks

    def reject(self, shape: Shape, worker: Worker, room: Room) -> str:
        if shape.task in worker.info.tasks:
            return ""
        if shape.task == COMMAND_TASK:
            return "started without --allow-commands"
        return f"no code for {shape.task}"
