"""The cluster as a whole: its leader, workers and counts."""

from collections import Counter
from typing import Any

from shunter_protocol.messages import STATES, QueueRecord, SlotOffer, Stage
from shunter_protocol.options import limit_id, shape_id
from shunter_protocol.redis import reads
from shunter_protocol.redis.link import Link, pairs
from shunter_protocol.shape import Size


def leader(link: Link) -> str | None:
    name: bytes | None = link.call("HGET", link.keys.leader, "name")
    return name.decode() if name else None


def counts(link: Link) -> dict[str, int]:
    values = link.call("HMGET", link.keys.counts, *STATES)
    return {state: int(value or 0) for state, value in zip(STATES, values, strict=True)}


def workers(link: Link) -> list[dict[str, Any]]:
    busy: dict[str, dict[str, Size]] = {}
    for stage in reads.records(link, link.keys.stages, Stage):
        busy.setdefault(stage.worker, {})[stage.slot] = stage.bundle.options.size
    renewals = pairs(link.call("ZRANGE", link.keys.leases, 0, -1, "WITHSCORES"))
    now = reads.now_ms(link)
    rows = []
    for info, draining, set_aside_until, _ in reads.workers(link):
        sizes = busy.get(info.id, {}).values()
        named: Counter[str] = sum((Counter(dict(size.resources)) for size in sizes), Counter())
        state = "draining" if draining else "set_aside" if set_aside_until > now else "ready"
        rows.append(
            {
                "name": info.name,
                "state": state,
                "seen_at": int(float(renewals.get(info.id, 0))),
                "busy_slots": len(sizes),
                "capacity": _amounts(
                    info.cpu_milli, info.memory_bytes, 1000 * len(info.cards), info.resources
                ),
                "used": _amounts(
                    sum(size.cpu_milli for size in sizes),
                    sum(size.memory_bytes for size in sizes),
                    sum(size.gpu_milli for size in sizes),
                    {name: named[name] for name in info.resources},
                ),
                "labels": info.labels,
                "dedicated": info.dedicated,
                "tasks": sorted(info.tasks),
            }
        )
    return rows


def slots(link: Link) -> list[dict[str, Any]]:
    """Allocated slots are read as they are now, and free ones as the leader last listed them."""
    records = {worker.info.id: worker for worker in reads.workers(link)}
    rows = {
        offer.id: _slot(offer, worker.info.name)
        for worker in records.values()
        for offer in worker.idle_slots
    }
    for stage in reads.records(link, link.keys.stages, Stage):
        if worker := records.get(stage.worker):
            offer = SlotOffer(stage.slot, stage.bundle.options.size, stage.cards)
            rows[offer.id] = _slot(offer, worker.info.name) | {
                "state": "allocated",
                "task": stage.task,
            }
    return sorted(rows.values(), key=lambda row: (row["worker"], row["id"]))


def _slot(offer: SlotOffer, worker: str) -> dict[str, Any]:
    size = offer.size
    return {
        "id": offer.id,
        "worker": worker,
        "state": "free",
        "task": None,
        "size": _amounts(size.cpu_milli, size.memory_bytes, size.gpu_milli, dict(size.resources)),
        "gpus": list(offer.cards),
    }


def _amounts(cpu_milli: int, memory: int, gpu_milli: int, named: dict[str, int]) -> dict[str, Any]:
    return {"cpu": cpu_milli / 1000, "memory": memory, "gpu": gpu_milli / 1000, "resources": named}


def waiting(link: Link) -> list[dict[str, Any]]:
    """Queued tasks by shape, most first, and those whose name nobody has registered."""
    keys, reasons = link.keys, reads.whole_hash(link, link.keys.reasons)
    paused = reads.members(link, keys.paused)
    rows: dict[str, dict[str, Any]] = {}
    for queue in reads.records(link, keys.queues, QueueRecord):
        shape = shape_id(queue.options.shape(queue.task))
        group = queue.options.group
        pauses = [
            f"{what} is paused"
            for what in (f"task {queue.task}", f"group {group}")
            if what in paused
        ]
        causes = (limit_id(queue.task), limit_id(queue.task, group), shape)
        published = [reasons[each].decode() for each in causes if each in reasons]
        reason = next(iter(pauses + published), None)
        row = rows.setdefault(
            f"{shape} {reason}", {"name": queue.task, "count": 0, "reason": reason}
        )
        row["count"] += queue.length
    for name in reads.members(link, keys.unknown_names):
        count = link.call("ZCARD", keys.parked(name))
        rows[name] = {"name": name, "count": count, "reason": "no task of this name is registered"}
    return sorted(rows.values(), key=lambda row: -row["count"])


def status(link: Link) -> dict[str, Any]:
    return {
        "namespace": link.keys.namespace,
        "leader": leader(link),
        "workers": workers(link),
        "tasks": counts(link),
        "waiting": waiting(link),
        "paused": reads.members(link, link.keys.paused),
        "rejected": link.call("XLEN", link.keys.rejected),
    }
