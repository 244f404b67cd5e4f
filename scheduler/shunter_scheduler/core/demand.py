"""Declared demand: what waits for room alone, as absolute counts for each shape."""

from collections.abc import Iterable
from itertools import islice

from shunter_protocol.options import shape_id
from shunter_protocol.records import Demand
from shunter_protocol.shape import Shape
from shunter_scheduler.core.commands import Command, PublishDemand
from shunter_scheduler.core.queueing.limits import Limits
from shunter_scheduler.core.queueing.order import FairOrder
from shunter_scheduler.core.queueing.usage import Usage

MOST_SHAPES = 1000


class Demands:
    def __init__(self, order: FairOrder, limits: Limits, usage: Usage, out: list[Command]) -> None:
        self._order = order
        self._limits = limits
        self._usage = usage
        self._out = out
        self._of_tasks: dict[str, Demand] = {}
        self._of_services: dict[str, Demand] = {}
        self._published: dict[str, Demand | None] = {}

    def restore(self, published: list[str]) -> None:
        self._published = dict.fromkeys(published)

    def publish(self, blocked: Iterable[Shape]) -> None:
        """Tasks that wait on a time or a parent are in no queue, and so are not counted."""
        wanted = zip(range(MOST_SHAPES), blocked, strict=False)
        current = {shape_id(s): demand for _, s in wanted if (demand := self._of(s))}
        self._of_tasks = current
        self._update()

    def publish_for_services(self, missing: dict[str, Demand]) -> None:
        """The hosts and backups that found no room."""
        self._of_services = dict(islice(missing.items(), MOST_SHAPES))
        self._update()

    def _update(self) -> None:
        current = self._of_tasks | self._of_services
        for shape in self._published | current:
            if shape not in current or current[shape] != self._published.get(shape):
                self._out.append(PublishDemand(shape, current.get(shape)))
        self._published = dict(current)

    def _of(self, shape: Shape) -> Demand | None:
        queues, task_ms = list(self._order.queues_of(shape)), self._usage.task_ms(shape.task)
        options = queues[0].options
        if tasks := self._limits.startable(queues, task_ms):
            return Demand(shape.task, options, tasks, -(-tasks // options.concurrency), task_ms)
        return None
