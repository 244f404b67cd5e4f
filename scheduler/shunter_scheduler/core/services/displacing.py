"""Makes room in a full radius, by moving one service that can go elsewhere."""

from itertools import islice

from shunter_scheduler.core.cluster.ledger import HoldKind
from shunter_scheduler.core.cluster.workers import Worker
from shunter_scheduler.core.services.book import NOWHERE, Pair, Service
from shunter_scheduler.core.services.planner import Planner

MOST_WORKERS_SEARCHED = 16
MOST_TRIED = 16  # of each kind


def make_room(planner: Planner, service: Service) -> bool:
    """Gives it a host if it has none, or else a backup. Nobody loses a place for it."""
    # Moving a backup restarts nothing, so that comes first.
    return any(
        _swap(planner, service, other, kind)
        for kind in (HoldKind.RESERVE, HoldKind.HOME)
        for other in _in_the_way(planner, service, kind)
    )


def _in_the_way(planner: Planner, service: Service, kind: HoldKind) -> list[Service]:
    """Those with somewhere to go that the service has not. The largest first."""
    book, able = planner.book, planner.able(service.shape)
    host = service.pair.host and book.cluster.workers[service.pair.host.worker]
    inside = set(able)

    def can_leave(other: Service) -> bool:
        return other is not service and not inside.issuperset(planner.able(other.shape))

    workers: list[Worker] = [w for w in able if not host or book.unit_of(w) != book.unit_of(host)]
    held = [each for w in workers[:MOST_WORKERS_SEARCHED] for each in book.held_on(w, kind)]
    held.sort(key=lambda each: each.shape.size, reverse=True)
    return list(islice(filter(can_leave, held), MOST_TRIED))


def _swap(planner: Planner, service: Service, other: Service, kind: HoldKind) -> bool:
    book, own, before = planner.book, service.pair, other.pair
    assert before.host
    book.put(other, Pair(before.host) if kind is HoldKind.RESERVE else NOWHERE)
    gained = planner.with_backup(service, own.host) if own.host else planner.choose(service)
    if gained != own:
        book.put(service, gained)
        stays = other.pair.host
        after = planner.with_backup(other, stays) if stays else planner.choose(other)
        if after.host and (after.backup or not before.backup):
            book.put(other, after)
            return True
        book.put(service, own)
    book.put(other, before)
    return False
