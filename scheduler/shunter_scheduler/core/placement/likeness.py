"""Sorts workers into groups that no rule can tell apart."""

from bisect import bisect_left
from collections.abc import Hashable, Sequence
from itertools import count
from operator import attrgetter

from shunter_protocol.shape import LabelChoices
from shunter_scheduler.core.cluster.room import Room
from shunter_scheduler.core.cluster.workers import Changes, Cluster, Worker
from shunter_scheduler.core.placement.rules.rule import Rule

SPARE_GROUPS = 1024  # empty ones are remembered, because workers often return to a room
_order_of = attrgetter("order")


class Kind:
    """Workers that differ only in what they are running. Compared by identity."""

    __slots__ = ("groups",)

    def __init__(self) -> None:
        self.groups: dict[Room, Group] = {}


class Group:
    """The workers of one kind with equal room."""

    __slots__ = (
        "cpu_milli",
        "gpu_milli",
        "kind",
        "members",
        "memory_bytes",
        "news",
        "number",
        "room",
    )

    def __init__(self, number: int, kind: Kind, room: Room) -> None:
        self.number = number
        self.kind = kind
        self.room = room
        # No size that asks for more than one of these can fit.
        self.cpu_milli, self.memory_bytes = room[:2]
        self.gpu_milli = room.most_gpu_milli()
        self.members: list[Worker] = []  # the first wins ties
        self.news = 0  # when it last got a better first member


class Likeness:
    def __init__(self, cluster: Cluster, changes: Changes, rules: Sequence[Rule]) -> None:
        self._workers = cluster.workers
        self._changes = changes
        self._rules = rules
        self.news = 0
        self.groups: dict[int, Group] = {}  # those with members, by number; the latest news last
        self._kinds: dict[Hashable, Kind] = {}
        self._group_count = 0
        self._numbers = count()
        self._seats: dict[str, tuple[Worker, Group]] = {}
        # Every worker has a label of its own, so only those that some shape asks about count.
        self._asked: dict[tuple[str, str | None], None] = {}
        self._loners: dict[str, int] = {}

    @property
    def labels_asked(self) -> int:
        return len(self._asked)

    def tell_apart(self, labels: LabelChoices) -> None:
        """From now on, workers are alike only if they agree on these label values."""
        for label, values in labels:
            asked: Sequence[str | None] = values or (None,)
            if new := [value for value in asked if (label, value) not in self._asked]:
                self._asked.update(dict.fromkeys((label, value) for value in new))
                for worker_id, worker in self._workers.items():
                    value = worker.info.labels.get(label)
                    if value is not None and (not values or value in new):
                        self._reconsider(worker_id)

    def single_out(self, worker_id: str) -> None:
        """Give a worker a kind that nothing has judged yet."""
        if worker_id in self._workers:
            self.news += 1
            self._loners[worker_id] = self.news
            self._reconsider(worker_id)

    def start_over(self) -> None:
        self._asked.clear()
        self.reconsider_all()

    def reconsider_all(self) -> None:
        for worker_id in self._workers:
            self._reconsider(worker_id)

    def leave_out(self, worker_id: str) -> None:
        """Until the next `catch_up`."""
        if seat := self._seats.pop(worker_id, None):
            self._leave(*seat)
            self._changes.changed[worker_id] = None

    def catch_up(self) -> None:
        changed, redefined, seats = self._changes.changed, self._changes.redefined, self._seats
        for worker_id in changed:
            worker, seat = self._workers.get(worker_id), seats.get(worker_id)
            if worker is None:
                self._loners.pop(worker_id, None)
                if seat:
                    self._leave(*seats.pop(worker_id))
                continue
            kind = seat[1].kind if seat and worker_id not in redefined else self._kind_of(worker)
            group = kind.groups.get(worker.room)
            if group is None:
                group = kind.groups[worker.room] = Group(next(self._numbers), kind, worker.room)
                self._group_count += 1
            if seat:
                if seat[1] is group and seat[0] is worker:
                    continue
                self._leave(*seat)
            seats[worker_id] = (worker, group)
            self._join(worker, group)
        changed.clear()
        redefined.clear()
        if self._group_count > 2 * len(seats) + SPARE_GROUPS:
            self._drop_empty_groups()

    def _reconsider(self, worker_id: str) -> None:
        self._changes.changed[worker_id] = self._changes.redefined[worker_id] = None

    def _kind_of(self, worker: Worker) -> Kind:
        labels = sorted(
            pair
            for pair in worker.info.labels.items()
            if pair in self._asked or (pair[0], None) in self._asked
        )
        traits = [rule.trait(worker) for rule in self._rules]
        key = (self._loners.get(worker.info.id), *traits, *labels)
        if key not in self._kinds:
            self._kinds[key] = Kind()
        return self._kinds[key]

    def _join(self, worker: Worker, group: Group) -> None:
        members = group.members
        if members and members[0].order < worker.order:
            members.insert(bisect_left(members, worker.order, key=_order_of), worker)
            return
        if members:
            del self.groups[group.number]
        members.insert(0, worker)
        self.groups[group.number] = group
        group.news = self.news = self.news + 1

    def _leave(self, worker: Worker, group: Group) -> None:
        members = group.members
        del members[
            0 if members[0] is worker else bisect_left(members, worker.order, key=_order_of)
        ]
        if not members:
            del self.groups[group.number]

    def _drop_empty_groups(self) -> None:
        for kind in self._kinds.values():
            kind.groups = {room: group for room, group in kind.groups.items() if group.members}
        self._kinds = {key: kind for key, kind in self._kinds.items() if kind.groups}
        self._group_count = len(self.groups)
