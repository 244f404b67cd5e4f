"""Reads that more than one kind of process makes."""

import json
from typing import Any, NamedTuple, TypeVar

from shunter_protocol import codec
from shunter_protocol.options import options_of
from shunter_protocol.records import Definition, Demand, IdleSlots, SlotOffer
from shunter_protocol.redis.link import Link, pairs
from shunter_protocol.shape import WorkerInfo

T = TypeVar("T")


class WorkerRecord(NamedTuple):
    info: WorkerInfo
    draining: bool
    set_aside_until: int
    idle_slots: list[SlotOffer]


def now_ms(link: Link) -> int:
    seconds, microseconds = link.call("TIME")
    return int(seconds) * 1000 + int(microseconds) // 1000


def whole_hash(link: Link, key: str) -> dict[str, bytes]:
    """In pieces, so that a large one doesn't hold Redis."""
    fields: dict[str, bytes] = {}
    cursor = b"0"
    while True:
        cursor, flat = link.call("HSCAN", key, cursor, "COUNT", 1000)
        fields |= pairs(flat)
        if cursor == b"0":
            return fields


def members(link: Link, key: str) -> list[str]:
    return sorted(each.decode() for each in link.call("SMEMBERS", key))


def records(link: Link, key: str, kind: type[T]) -> list[T]:
    return [codec.unpack(kind, body) for body in whole_hash(link, key).values()]


def demand(link: Link) -> dict[str, Demand]:
    entries = whole_hash(link, link.keys.demand)
    return {shape: _demand(json.loads(entry)) for shape, entry in sorted(entries.items())}


def _demand(entry: dict[str, Any]) -> Demand:
    return Demand(options=options_of(entry.pop("options")), **entry)


def catalog(link: Link) -> list[Definition]:
    entries = whole_hash(link, link.keys.catalog)
    return [Definition(name, **json.loads(entry)) for name, entry in sorted(entries.items())]


def workers(link: Link) -> list[WorkerRecord]:
    ids = [each.decode() for _, each in sorted(whole_hash(link, link.keys.workers).items())]
    fields = ("info", "draining", "set_aside_until", "idle_slots")
    replies = link.pipeline([("HMGET", link.keys.worker(each), *fields) for each in ids])
    return [
        WorkerRecord(
            codec.unpack(WorkerInfo, info),
            bool(draining),
            int(set_aside_until or 0),
            codec.unpack(IdleSlots, idle).slots if idle else [],
        )
        for info, draining, set_aside_until, idle in replies
        if info
    ]
