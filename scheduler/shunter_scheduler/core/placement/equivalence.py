"""The equivalence cache: verdicts by shape and by group of alike workers.

The obvious cache, a verdict for each shape and worker, still visits every worker for every task,
and looking a verdict up costs as much as working it out. So nothing here walks the workers.
A verdict belongs to a kind of worker and a room, and stays true: a worker that changes just
moves to another group. Each shape keeps its ranking of the groups, and at a decision reads only
the groups that are news since its last one.
"""

from collections import OrderedDict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from shunter_protocol.shape import Shape
from shunter_scheduler.core.cluster.workers import Changes, Cluster, Worker
from shunter_scheduler.core.placement.judge import Judge, Offer, Standing
from shunter_scheduler.core.placement.likeness import SPARE_GROUPS, Likeness
from shunter_scheduler.core.placement.ranking import Ranking
from shunter_scheduler.core.placement.rules.rule import Policy, Rule

MOST_SHAPES = 4096
MOST_VERDICTS = 500_000
MOST_LABELS_ASKED = 65_536


@dataclass(slots=True)
class Stats:
    hits: int = 0  # decisions for which every verdict was known
    misses: int = 0  # decisions that had to judge something
    judged: int = 0  # verdicts worked out
    discarded_writes: int = 0  # verdicts that an invalidation overtook


class Uncached:
    """Judges every worker every time: the reference that the cache must agree with."""

    def __init__(self, cluster: Cluster, rules: Sequence[Rule], policy: Policy) -> None:
        self.stats = Stats()
        self._workers = cluster.workers
        self._rules = rules
        self._policy = policy

    def judge(self, shape: Shape) -> Judge:
        return Judge(shape, self._rules, self._policy)

    def best(self, judge: Judge, leaving_out: Sequence[Worker] = ()) -> Offer | None:
        self.stats.misses += 1
        self.stats.judged += len(self._workers)
        return judge.best_of(w for w in self._workers.values() if w not in leaving_out)

    def standings(self, judge: Judge) -> Iterator[tuple[Standing, Sequence[Worker]]]:
        """Every worker once, together with any that are known to be like it."""
        return ((judge.standing(worker), [worker]) for worker in self._workers.values())

    def invalidate(self, worker_id: str | None, rule: str | None) -> None:
        """There is nothing to drop."""


class EquivalenceCache(Uncached):
    def __init__(
        self, cluster: Cluster, changes: Changes, rules: Sequence[Rule], policy: Policy
    ) -> None:
        super().__init__(cluster, rules, policy)
        self._changed = changes.changed
        self._likeness = Likeness(cluster, changes, [*rules, policy])
        self._rankings: OrderedDict[Shape, Ranking] = OrderedDict()  # the least recently used first
        self._invalidations = 0
        self.size = 0  # in verdicts

    def judge(self, shape: Shape) -> Judge:
        return self._ranking(shape).judge

    def best(self, judge: Judge, leaving_out: Sequence[Worker] = ()) -> Offer | None:
        ranking = self._rankings.get(judge.shape) or self._ranking(judge.shape)
        judged = self.stats.judged
        while True:
            if self._changed:
                self._likeness.catch_up()
            for worker in leaving_out:
                self._likeness.leave_out(worker.info.id)
            if ranking.news == self._likeness.news or self._read_news(ranking):
                break
        if judged == self.stats.judged:
            self.stats.hits += 1
            return ranking.best()
        self.stats.misses += 1
        best = ranking.best()
        self._charge(ranking)
        return best

    def standings(self, judge: Judge) -> Iterator[tuple[Standing, Sequence[Worker]]]:
        ranking = self._ranking(judge.shape)
        self._likeness.catch_up()
        if ranking.news != self._likeness.news:
            self._read_news(ranking)
            self._charge(ranking)
        for group in self._likeness.groups:
            standing = ranking.standings.get(group.kind) or judge.standing(group.members[0])
            yield standing, group.members

    def invalidate(self, worker_id: str | None, rule: str | None) -> None:
        self._invalidations += 1
        if worker_id is not None:
            # Its other verdicts go too. They are shared with its group, which keeps them.
            self._likeness.single_out(worker_id)
            return
        for ranking in self._rankings.values():
            if rule is None or any(rule == used.name for used in ranking.judge.rules):
                ranking.drop_fits()
                if rule == self._policy.name:
                    self._likeness.tell_apart(self._policy.labels(ranking.judge.shape))
                else:
                    ranking.standings.clear()
                self.size += len(ranking.standings) - ranking.size
                ranking.size = len(ranking.standings)

    def _ranking(self, shape: Shape) -> Ranking:
        if ranking := self._rankings.get(shape):
            self._rankings.move_to_end(shape)
            return ranking
        if self._likeness.labels_asked > MOST_LABELS_ASKED:
            self._likeness.start_over()
            self._rankings.clear()
            self.size = 0
        ranking = self._rankings[shape] = Ranking(super().judge(shape))
        for rule in ranking.judge.rules:
            self._likeness.tell_apart(rule.labels(shape))
        self._evict()
        return ranking

    def _read_news(self, ranking: Ranking) -> bool:
        """False if an invalidation overtook it, and it has to be read again."""
        judge, standings, fits, seen = ranking.judge, ranking.standings, ranking.fits, ranking.news
        invalidations, known = self._invalidations, len(standings) + len(fits)
        for group in reversed(self._likeness.groups):
            if group.news <= seen:
                break
            standing = standings.get(group.kind) or judge.standing(group.members[0])
            fit = None
            if standing.rejection is None:
                fit = fits[group] if group in fits else judge.fit(group.members[0], group.room)
            if invalidations != self._invalidations:
                self.stats.discarded_writes += 1
                self.stats.judged += 1
                return False
            standings[group.kind] = standing
            if standing.rejection is None:
                fits[group] = fit
                if fit:
                    ranking.add(group, standing.wishes, fit)
        self.stats.judged += len(standings) + len(fits) - known
        ranking.news = self._likeness.news
        return True

    def _charge(self, ranking: Ranking) -> None:
        size = len(ranking.standings) + len(ranking.fits)
        if size > 4 * len(self._likeness.groups) + SPARE_GROUPS:
            ranking.drop_empty_groups()
            size = len(ranking.standings) + len(ranking.fits)
        self.size += size - ranking.size
        ranking.size = size
        self._evict()

    def _evict(self) -> None:
        while len(self._rankings) > 1 and (
            self.size > MOST_VERDICTS or len(self._rankings) > MOST_SHAPES
        ):
            self.size -= self._rankings.popitem(last=False)[1].size
