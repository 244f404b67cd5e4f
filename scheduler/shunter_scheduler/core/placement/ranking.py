"""One shape's verdicts, and the groups that can take it, best first."""

from collections.abc import Hashable
from heapq import heapify, heappop, heappush, heapreplace

from shunter_scheduler.core.cluster.room import Cards
from shunter_scheduler.core.cluster.workers import Worker
from shunter_scheduler.core.placement.judge import Costs, Judge, Offer, Standing
from shunter_scheduler.core.placement.likeness import Group, Kind
from shunter_scheduler.core.placement.rules.rule import Fit

# Wishes, fit, the first member's order, and a number that keeps groups from being compared.
Entry = tuple[Costs, Costs, str, int, Cards, Group]


class Ranking:
    """Nothing is removed when a worker changes: a stale entry is dealt with if it comes first.

    That is sound because an entry can only flatter its group. A group that gets better, by
    gaining a first member, is news, and gets a new entry.
    """

    __slots__ = ("_entries", "_lane_labels", "_lanes", "fits", "judge", "news", "size", "standings")

    def __init__(self, judge: Judge) -> None:
        self.judge = judge
        self.standings: dict[Kind, Standing] = {}
        self.fits: dict[Group, Fit | None] = {}  # None: no room
        self.news = 0  # it has seen the groups up to here
        self.size = 0  # what the cache has charged it
        # Live scores are equal within a lane, so only the best of each lane needs asking.
        self._lanes: dict[Hashable, list[Entry]] = {}
        self._lane_labels = [
            label for rule in judge.live_scores for label, _ in rule.labels(judge.shape)
        ]
        self._entries: dict[Group, Entry] = {}  # the one that counts, of those in a lane

    def add(self, group: Group, wishes: Costs, fit: Fit) -> None:
        worker = group.members[0]
        current = self._entries.get(group)
        if current and current[2] <= worker.order:
            return
        entry = self._entries[group] = (wishes, fit[0], worker.order, group.news, fit[1], group)
        key = self._lane_of(worker) if self._lane_labels else None
        if (lane := self._lanes.get(key)) is None:
            lane = self._lanes[key] = []
        heappush(lane, entry)
        if current and len(lane) > 2 * len(self._entries):
            lane[:] = [entry for entry in lane if self._entries.get(entry[5]) is entry]
            heapify(lane)

    def best(self) -> Offer | None:
        best = None
        for lane in self._lanes.values():
            if offer := self._first_of(lane):
                if self._lane_labels:
                    offer = Offer(offer.wishes + self.judge.live_wishes(offer.worker), *offer[1:])
                if best is None or offer < best:
                    best = offer
        return best

    def drop_fits(self) -> None:
        self.fits.clear()
        self._clear_lanes()

    def drop_empty_groups(self) -> None:
        self.fits = {group: fit for group, fit in self.fits.items() if group.members}
        self.standings = {kind: s for kind, s in self.standings.items() if kind.groups}
        self._clear_lanes()

    def _clear_lanes(self) -> None:
        self._lanes.clear()
        self._entries.clear()
        self.news = 0

    def _lane_of(self, worker: Worker) -> Hashable:
        return tuple([worker.info.labels.get(label) for label in self._lane_labels])

    def _first_of(self, lane: list[Entry]) -> Offer | None:
        while lane:
            wishes, fit, order, news, cards, group = entry = lane[0]
            if self._entries.get(group) is not entry:
                heappop(lane)
            elif not group.members:
                heappop(lane)
                del self._entries[group]
            elif (worker := group.members[0]).order != order:
                entry = self._entries[group] = (wishes, fit, worker.order, news, cards, group)
                heapreplace(lane, entry)
            else:
                return Offer(wishes, fit, order, cards, worker)
        return None
