"""`near` and `within`: the round trip from the origin must be known, and within the budget."""

from collections.abc import Sequence

from shunter_protocol.shape import LabelChoices, Shape
from shunter_protocol.units import format_milli
from shunter_scheduler.core.cluster.room import Room
from shunter_scheduler.core.cluster.workers import Cluster, Worker
from shunter_scheduler.core.placement.rules.rule import Filter


class Near(Filter):
    name = "near"

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._delays = cluster.delays

    def applies_to(self, shape: Shape) -> bool:
        return bool(shape.near)

    def labels(self, shape: Shape) -> LabelChoices:
        inside, outside = self._delays.radius(shape.near, shape.within_us)
        if not inside:
            return ()
        return ("site", tuple(sorted(inside))), ("worker", tuple(sorted(inside | outside)))

    def reject(self, shape: Shape, worker: Worker, room: Room) -> str:
        return "" if self._delays.radius(shape.near, shape.within_us).has(worker.info) else "far"

    def describe(self, shape: Shape, cause: str, workers: Sequence[Worker]) -> str:
        origin, delays = shape.near, self._delays
        if known := [us for w in workers if (us := delays.between(origin, w.info)) is not None]:
            least, budget = format_milli(min(known)), format_milli(shape.within_us)
            return f"{least}ms or more from {origin}, needs {budget}ms"
        if delays.knows(origin) or origin in delays.sites.values() or self._cluster.named(origin):
            return f"its delay from {origin} is unknown"
        return f"{origin} is unknown: it is no worker, site, running service or row of delays"
