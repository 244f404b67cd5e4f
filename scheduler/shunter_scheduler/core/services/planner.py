"""Chooses a service's host and backup together, for the least growth in reserves."""

from collections.abc import Iterator
from itertools import groupby, islice
from operator import attrgetter, itemgetter, sub

from shunter_protocol.shape import Shape, Size
from shunter_scheduler.core.cluster.delays import Radius
from shunter_scheduler.core.cluster.ledger import HoldKind
from shunter_scheduler.core.cluster.room import Cards, Room
from shunter_scheduler.core.cluster.workers import Worker
from shunter_scheduler.core.placement.judge import Costs, Judge
from shunter_scheduler.core.placement.rules import standard_rules
from shunter_scheduler.core.placement.rules.near import Near
from shunter_scheduler.core.placement.rules.spreading import Spreading
from shunter_scheduler.core.services.book import NOWHERE, Book, Pair, Service, Spot

MOST_CACHED = 16_384
MOST_MOVES_TRIED = 32
NO_FIT = float("inf")


class Planner:
    """It is asked about a service whose own holds have been lifted."""

    def __init__(self, book: Book) -> None:
        self.book = book
        self._cluster = cluster = book.cluster
        self._rules = [rule for rule in standard_rules(cluster) if not isinstance(rule, Near)]
        self._terms = -1
        self._wishes: dict[Shape, tuple[Judge, dict[Worker, Costs]]] = {}
        self._able: dict[Shape, tuple[Radius | None, list[Worker]]] = {}
        self._at: dict[str | None, list[Worker]] = {}  # by name, and by site
        self._inside: dict[Radius, list[Worker]] = {}
        self._demand: dict[Worker, float] = {}  # how much the services seen so far depend on each
        self._totals = [1, 1, 1, 1, 1]

    def able(self, shape: Shape) -> list[Worker]:
        """The workers that meet all its constraints, whatever they are running."""
        self._catch_up()
        radius = self._cluster.delays.radius(shape.near, shape.within_us) if shape.near else None
        known = self._able.get(shape)
        if known is None or known[0] is not radius:
            workers = self._judged(shape)[1]
            able = [w for w in self._within(radius) if w in workers] if radius else list(workers)
            known = self._able[shape] = radius, able
        return known[1]

    def note_demand(self, service: Service) -> None:
        """Reserves go where many services could share them, and hosts where few could."""
        able, demand = self.able(service.shape), self._demand
        for worker in able:
            demand[worker] = demand.get(worker, 0) + 1 / len(able)

    def worth(self, room: Room) -> float:
        """Each resource counts by its share of all that the cluster has."""
        self._catch_up()
        return sum(a / total for a, total in zip(_amounts(room), self._totals, strict=True))

    def choose(self, service: Service, *, avoid: Worker | None = None, shun: str = "") -> Pair:
        """`avoid` can't be the host, and the worker with the id `shun` can't be the backup."""
        tiers = self._hosts(service, avoid)
        for hosts in tiers if service.wants_backup else ():
            if pair := self._cheapest(service, hosts, shun):
                return pair
        return Pair(self._spot_on(tiers[0][0], service.shape.size)) if tiers else NOWHERE

    def with_backup(self, service: Service, host: Spot) -> Pair:
        pair = self._cheapest(service, [self._cluster.workers[host.worker]], "", host)
        return pair or Pair(host)

    def exactly(
        self, service: Service, host: Worker, backup: Worker | None, before: Pair
    ) -> Pair | None:
        """None unless both meet its constraints and have room."""
        able, size, book = self.able(service.shape), service.shape.size, self.book
        if host not in able or host.promised.spare.lacks(size):
            return None
        stays = before.host and before.host.worker == host.info.id
        spot = before.host if stays else self._spot_on(host, size)  # other cards mean a restart
        if backup is None:
            return Pair(spot)
        if backup not in able or book.unit_of(backup) == book.unit_of(host):
            return None
        growth, cards = self._growth(backup, book.unit_of(host), size)
        if growth == NO_FIT:
            return None
        return Pair(spot, Spot(backup.info.id, cards))

    def in_any_reserve(self, service: Service) -> Spot | None:
        size = service.shape.size
        roomy = (w for w in self.able(service.shape) if not w.promised.firm.lacks(size))
        worker = min(roomy, key=lambda each: len(each.promised.loads), default=None)
        return Spot(worker.info.id, _tightest_cards(worker.promised.firm, size)) if worker else None

    def by_moving_another(self, service: Service) -> bool:
        """Houses the service in the room of another, which is moved."""
        book = self.book
        for worker, other in islice(self._in_the_way(service), MOST_MOVES_TRIED):
            before = other.pair
            book.put(other, NOWHERE)
            book.put(service, Pair(self._spot_on(worker, service.shape.size)))
            after = self.choose(other, avoid=worker)
            if after.host and (after.backup or not before.backup):
                book.put(other, after)
                return True
            book.put(service, NOWHERE)
            book.put(other, before)
        return False

    def why_unprotected(self, service: Service) -> str:
        assert service.pair.host
        book, host = self.book, self._cluster.workers[service.pair.host.worker]
        others = sum(book.unit_of(w) != book.unit_of(host) for w in self.able(service.shape))
        which = "in another zone" if book.unit_of(host) != host.info.id else "but its host"
        if not others:
            return f"no worker {which} meets its constraints"
        return f"no worker {which} has room for a reserve ({others} could back it)"

    def _within(self, radius: Radius) -> list[Worker]:
        if radius not in self._inside:
            places = filter(None, map(self._at.get, radius.inside))
            found = {w for at in places for w in at if w.info.name not in radius.outside}
            self._inside[radius] = sorted(found, key=attrgetter("order"))
        return self._inside[radius]

    def _in_the_way(self, service: Service) -> Iterator[tuple[Worker, Service]]:
        """The services that have the most places to go come first."""
        found: list[tuple[int, int, Worker, Service]] = []
        for worker in self.able(service.shape):
            for other in self.book.held_on(worker, HoldKind.HOME):
                assert other.pair.host
                room = worker.promised.spare.plus(other.shape.size, other.pair.host.cards, 1)
                if other.shape != service.shape and not room.lacks(service.shape.size):
                    found.append((-len(self.able(other.shape)), len(found), worker, other))
        return ((worker, other) for *_, worker, other in sorted(found))

    def _hosts(self, service: Service, avoid: Worker | None) -> list[list[Worker]]:
        """Those with room, in tiers that meet its wishes equally well. The best come first."""
        shape, size, demand = service.shape, service.shape.size, self._demand
        hosts = [w for w in self.able(shape) if w is not avoid and not w.promised.spare.lacks(size)]
        hosts.sort(
            key=lambda w: (w.info.name != service.favour, bool(w.promised.loads), demand.get(w, 0))
        )
        judge, wishes = self._judged(shape)
        if shape.near and not shape.prefer and not shape.spread:
            return [hosts] if hosts else []
        ranked = sorted(((wishes[w] + judge.live_wishes(w), w) for w in hosts), key=itemgetter(0))
        return [[worker for _, worker in tier] for _, tier in groupby(ranked, itemgetter(0))]

    def _cheapest(
        self, service: Service, hosts: list[Worker], shun: str, settled: Spot | None = None
    ) -> Pair | None:
        """Trying every pair is too slow. But no host makes a backup cheaper than one that it backs
        nothing for, so backups are tried in the order of that bound, until it passes the best.
        """
        size, unit_of, demand = service.shape.size, self.book.unit_of, self._demand
        wishes = self._judged(service.shape)[1]
        bounds = [
            (self._growth(w, "", size)[0], wishes[w], -demand.get(w, 0), w.order, w)
            for w in self.able(service.shape)
            if w.info.id != shun
        ]
        bounds.sort()
        least, best = (NO_FIT, True), None
        for bound, _, _, _, backup in bounds:
            if bound == NO_FIT or (bound, False) >= least:
                break
            own_unit = unit_of(backup)
            for host in hosts:
                if (unit := unit_of(host)) != own_unit:
                    growth, cards = self._growth(backup, unit, size)
                    cost = growth, host is not hosts[0] and hosts[0].info.name == service.favour
                    if growth != NO_FIT and cost < least:
                        least, best = cost, (host, Spot(backup.info.id, cards))
                    if growth <= bound:
                        break
        return best and Pair(settled or self._spot_on(best[0], size), best[1])

    def _growth(self, backup: Worker, unit: str, size: Size) -> tuple[float, Cards]:
        promised = backup.promised
        load, reserve = promised.loads.get(unit, promised.nothing), promised.reserve
        cpu, memory, gpu, gpu_memory, resources = size
        if not (gpu or gpu_memory or resources):
            cpu, memory, firm = cpu + load[0], memory + load[1], promised.firm
            if cpu > firm[0] or memory > firm[1]:
                return NO_FIT, ()
            cpu, memory, totals = cpu - reserve[0], memory - reserve[1], self._totals
            return (cpu > 0 and cpu / totals[0]) + (memory > 0 and memory / totals[1]), ()
        left = promised.firm.each(sub, load)
        if left.lacks(size):
            return NO_FIT, ()

        def on(cards: Cards) -> float:
            return self.worth(load.plus(size, cards, 1).each(sub, reserve).without_debts())

        cheapest = sorted(left.cards_for(size), key=lambda c: (on((c,)), left.card_milli[c]))
        cards = tuple(sorted(cheapest[: size.card_count]))
        return on(cards), cards

    def _spot_on(self, host: Worker, size: Size) -> Spot:
        return Spot(host.info.id, _tightest_cards(host.promised.spare, size))

    def _judged(self, shape: Shape) -> tuple[Judge, dict[Worker, Costs]]:
        """By every rule but the radius, so that services of many origins share the verdicts."""
        shape = shape._replace(near=shape.near and "any", within_us=0)
        if shape not in self._wishes:
            judge = Judge(shape, self._rules, Spreading())
            workers = sorted(self._cluster.workers.values(), key=lambda each: each.order)
            standings = ((worker, judge.standing(worker)) for worker in workers)
            self._wishes[shape] = judge, {w: s.wishes for w, s in standings if not s.rejection}
            for worker in workers:
                worker.start_promising()
        return self._wishes[shape]

    def _catch_up(self) -> None:
        cached = max(len(self._able), len(self._inside))
        if self._terms != self._cluster.terms_generation or cached > MOST_CACHED:
            self._terms = self._cluster.terms_generation
            self._wishes.clear()
            self._able.clear()
            workers = self._cluster.workers.values()
            self._inside.clear()
            self._at.clear()
            for worker in workers:
                for place in (worker.info.name, worker.info.labels.get("site")):
                    self._at.setdefault(place, []).append(worker)
            self._demand = {w: self._demand[w] for w in workers if w in self._demand}
            columns = zip((0,) * 5, *(_amounts(w.capacity) for w in workers), strict=True)
            self._totals = [max(1, sum(column)) for column in columns]


def _amounts(room: Room) -> tuple[int, ...]:
    named = sum(count for _, count in room.resources)
    return room.cpu_milli, room.memory_bytes, sum(room.card_milli), sum(room.card_bytes), named


def _tightest_cards(room: Room, size: Size) -> Cards:
    if not size.card_count:
        return ()
    cards = sorted(room.cards_for(size), key=room.card_milli.__getitem__)
    return tuple(sorted(cards[: size.card_count]))
