"""Plans every placement afresh, on a copy. It takes seconds, so it never runs in a leader."""

import random
from collections import deque
from dataclasses import dataclass
from typing import Any

from shunter_protocol.messages import Move
from shunter_scheduler.core.cluster.ledger import HoldKind
from shunter_scheduler.core.cluster.workers import Worker
from shunter_scheduler.core.services.book import NOWHERE, Book, Pair, Service
from shunter_scheduler.core.services.planner import Planner

TRIES_PER_SERVICE = 12
LEAST_TRIES = 2000
MOST_TRIES = 30_000
MOST_LIFTED = 40
NOISE = 1e-12


@dataclass(frozen=True, slots=True)
class Figures:
    protected: int
    protected_bytes: int
    reserved_bytes: int
    reserved_cpu_milli: int
    reserved_gpu_milli: int

    @classmethod
    def of(cls, book: Book) -> "Figures":
        sizes = [each.shape.size for each in book.services.values() if each.pair.backup]
        reserves = [w.promises.reserve for w in book.cluster.workers.values() if w.promises]
        return cls(
            len(sizes),
            sum(size.memory_bytes for size in sizes),
            sum(reserve.memory_bytes for reserve in reserves),
            sum(reserve.cpu_milli for reserve in reserves),
            sum(sum(reserve.card_milli) for reserve in reserves),
        )

    def as_data(self) -> dict[str, Any]:
        reserved = {
            "cpu": self.reserved_cpu_milli / 1000,
            "memory": self.reserved_bytes,
            "gpu": self.reserved_gpu_milli / 1000,
        }
        percent = round(100 * self.reserved_bytes / max(self.protected_bytes, 1), 2)
        return {"protected": self.protected, "reserved": reserved, "reserve_percent": percent}


@dataclass(frozen=True, slots=True)
class Plan:
    moves: list[Move]  # in an order in which each has room, and loses no protection
    before: Figures
    after: Figures


def optimize(book: Book, max_moves: int | None = None) -> Plan:
    search = _Search(book)
    present_cost = search.cost()
    if max_moves is None or max_moves >= len(book.services):
        search.start_afresh()
    search.improve(max_moves)
    planner = Planner(book.copy())
    moves = _in_order(planner, search.book, max_moves)
    if _cost(planner) >= present_cost:
        return Plan([], Figures.of(book), Figures.of(book))
    return Plan(moves, Figures.of(book), Figures.of(planner.book))


def _cost(planner: Planner) -> tuple[int, float]:
    book = planner.book
    unprotected = sum(s.wants_backup and not s.pair.backup for s in book.services.values())
    reserves = (w.promises.reserve for w in book.cluster.workers.values() if w.promises)
    return unprotected, round(sum(map(planner.worth, reserves)), 12)


class _Search:
    """Lifts a few services and places them again, and keeps the result unless it is worse."""

    def __init__(self, present: Book) -> None:
        self.book = book = present.copy()
        self._planner = Planner(book)
        self._random = random.Random(0)
        # A service that is the origin of others keeps its host, or their radii would move.
        self._origins = {each.shape.near for each in book.services.values()}
        self._present = {each: each.pair for each in book.services.values()}
        self._movable = [s for s in book.services.values() if s.pair.host and s.wants_backup]
        self._moved: set[Service] = set()
        for service in book.services.values():
            self._planner.note_demand(service)
            service.favour = book.name_of(service.pair.host)

    def cost(self) -> tuple[int, float]:
        return _cost(self._planner)

    def start_afresh(self) -> None:
        """The services with the least choice go first, and so decide where the reserves are."""
        cost, able = self.cost(), self._planner.able
        order = sorted(self._movable, key=lambda s: (-self._bulk(s), len(able(s.shape))))
        for service in order:
            self.book.put(service, Pair(service.pair.host))
        for service in order:
            before = self._lift(service)
            pair = self._choose(service, before, "")
            self.book.put(service, pair if pair.host else before)
        lost = any(self._present[s].backup and not s.pair.backup for s in order)
        for service in order if lost else ():
            if self._present[service].backup and not service.pair.backup:
                self._try([service, *self._neighbours(service)], "", None)
        if self.cost() > cost:
            self._restore({service: self._present[service] for service in order})

    def improve(self, max_moves: int | None) -> None:
        tries = min(max(LEAST_TRIES, TRIES_PER_SERVICE * len(self._movable)), MOST_TRIES)
        workers, pick = self.book.cluster.workers, self._random
        while tries > 0 and self._movable:
            backups = [w for w in workers.values() if w.promises and w.promises.loads]
            pick.shuffle(backups)
            for worker in backups:
                if tries > 0 and (lifted := self._peak_of(worker)):
                    if pick.random() < 0.5:
                        lifted += self._neighbours(pick.choice(lifted))
                    shun = worker.info.id if pick.random() < 0.5 else ""
                    self._try(list(dict.fromkeys(lifted)), shun, max_moves)
                    tries -= len(lifted)
            exposed = [service for service in self._movable if not service.pair.backup]
            for service in pick.sample(exposed, min(len(exposed), MOST_LIFTED)):
                self._try(lifted := [service, *self._neighbours(service)], "", max_moves)
                tries -= len(lifted)
            tries -= 1

    def _peak_of(self, worker: Worker) -> list[Service]:
        """What has to go for its reserve to shrink: all of it, or one from each largest load."""
        backed = self.book.held_on(worker, HoldKind.RESERVE)
        if len(backed) <= MOST_LIFTED and self._random.random() < 0.5:
            return backed
        worths = {unit: self._planner.worth(load) for unit, load in worker.promised.loads.items()}
        peak = 0.9 * max(worths.values(), default=0)
        self._random.shuffle(backed)
        by_unit = {worker.holds[f"reserve {each.id}"].unit: each for each in backed}
        tops = [each for unit, each in by_unit.items() if worths[unit] >= peak]
        return tops if len(tops) <= MOST_LIFTED else []

    def _neighbours(self, service: Service) -> list[Service]:
        able = self._planner.able(service.shape)
        near = [
            other
            for worker in self._random.sample(able, min(len(able), 3))
            for other in self.book.held_on(worker, HoldKind.HOME)
            if other.wants_backup and other is not service
        ]
        return self._random.sample(near, min(len(near), 8))

    def _try(self, lifted: list[Service], shun: str, max_moves: int | None) -> None:
        workers, worth = self.book.cluster.workers, self._planner.worth
        reserves: dict[str, float] = {}

        def note(pair: Pair) -> None:
            if pair.backup and pair.backup.worker not in reserves:
                reserves[pair.backup.worker] = worth(workers[pair.backup.worker].promised.reserve)

        for service in lifted:
            note(service.pair)
        before = {service: self._lift(service) for service in lifted}
        noise = self._random.uniform
        for service in sorted(lifted, key=lambda each: -self._bulk(each) * noise(0.5, 1.5)):
            pair = self._choose(service, before[service], shun)
            if not pair.host or (self._present[service].backup and not pair.backup):
                return self._restore(before)
            note(pair)
            self.book.put(service, pair)
        gained = sum(bool(s.pair.backup) - bool(pair.backup) for s, pair in before.items())
        growth = sum(worth(workers[w].promised.reserve) - was for w, was in reserves.items())
        # A change that saves nothing can open the way for one that does, but uses up moves.
        is_kept = gained > 0 or (gained == 0 and growth < (NOISE if max_moves is None else -NOISE))
        if is_kept and max_moves is not None:
            moved = {s for s in self._moved.union(lifted) if s.pair != self._present[s]}
            if is_kept := len(moved) <= max_moves:
                self._moved = moved
        return None if is_kept else self._restore(before)

    def _lift(self, service: Service) -> Pair:
        before = service.pair
        self.book.put(service, Pair(before.host) if service.id in self._origins else NOWHERE)
        return before

    def _choose(self, service: Service, before: Pair, shun: str) -> Pair:
        if service.id in self._origins and before.host:
            return self._planner.with_backup(service, before.host)
        return self._planner.choose(service, shun=shun)

    def _restore(self, pairs: dict[Service, Pair]) -> None:
        for service, pair in pairs.items():
            if service.pair != pair:
                self.book.put(service, pair)

    def _bulk(self, service: Service) -> float:
        host = self._present[service].host
        assert host
        nothing = self.book.cluster.workers[host.worker].promised.nothing
        return self._planner.worth(nothing.plus(service.shape.size, host.cards, 1))


def _in_order(planner: Planner, target: Book, max_moves: int | None) -> list[Move]:
    """Makes the moves on the planner's book. Where they block each other, one steps aside."""
    book, workers = planner.book, planner.book.cluster.workers
    waiting = deque(s for s in book.services.values() if s.pair != target.services[s.id].pair)
    moves: list[Move] = []
    stepped_aside: set[Service] = set()
    refusals = 0
    while waiting and (max_moves is None or len(moves) < max_moves):
        service = waiting.popleft()
        before, (host, backup) = service.pair, target.services[service.id].pair
        assert host and before.host
        book.put(service, NOWHERE)
        pair = planner.exactly(
            service, workers[host.worker], backup and workers[backup.worker], before
        )
        if pair is None:
            waiting.append(service)
            is_stuck = refusals >= len(waiting) and service not in stepped_aside
            if is_stuck and host.worker != before.host.worker:
                stepped_aside.add(service)
                pair = planner.choose(service, avoid=workers[before.host.worker])
        if pair and pair.host and (pair.backup or not before.backup):
            book.put(service, pair)
            moves.append(Move(service.id, book.name_of(pair.host), book.name_of(pair.backup)))
            refusals = 0
        else:
            book.put(service, before)
            if (refusals := refusals + 1) > 2 * len(waiting):
                break
    return moves
