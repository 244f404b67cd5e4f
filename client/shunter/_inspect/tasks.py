"""Finding and reading tasks."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

from shunter._errors import UnknownTask
from shunter_protocol import codec, payloads
from shunter_protocol.errors import InvalidInput
from shunter_protocol.messages import FINISHED_STATES, Page, Stage, State, Submitted
from shunter_protocol.options import KINDS
from shunter_protocol.redis import reads
from shunter_protocol.redis.link import Link, pairs

PER_READ = 200
_TEXT = ("name", "state", "worker", "error_type", "error", "progress_message")
_NUMBERS = ("submitted_at", "started_at", "finished_at")
_SUMMARY = (*_TEXT, *_NUMBERS, "attempt", "progress", "group")


@dataclass(frozen=True)
class Filter:
    states: tuple[State, ...]
    name: str | None = None
    group: str | None = None
    worker: str | None = None
    error_type: str | None = None

    def admits(self, task: dict[str, Any]) -> bool:
        wanted = {key: getattr(self, key) for key in ("name", "group", "worker", "error_type")}
        return all(value is None or task[key] == value for key, value in wanted.items())


def state(link: Link, task_id: str) -> State:
    if (found := link.call("HGET", link.keys.task(task_id), "state")) is None:
        raise UnknownTask(task_id)
    known: State = found.decode()
    return known


def _summary(task_id: str, fields: dict[str, Any]) -> dict[str, Any]:
    text = {name: (fields.get(name) or b"").decode(errors="replace") for name in _SUMMARY}
    return {
        "id": task_id,
        **{name: text[name] or None for name in (*_TEXT, "group")},
        **{name: int(text[name]) if text[name] else None for name in _NUMBERS},
        "attempt": int(text["attempt"] or 0),
        "progress": float(text["progress"]) if text["progress"] else None,
    }


def show(link: Link, task_id: str) -> dict[str, Any]:
    keys = link.keys
    flat, own_arguments, own_result, earlier = link.pipeline(
        [
            ("HGETALL", keys.task(task_id)),
            ("GET", keys.arguments(task_id)),
            ("GET", keys.result(task_id)),
            ("LRANGE", keys.attempts(task_id), 0, -1),
        ]
    )
    if not (fields := pairs(flat)):
        raise UnknownTask(task_id)
    task = _summary(task_id, fields)
    blank = dict.fromkeys(("attempt", "worker", "started_at", "finished_at", "ending", "error"))
    attempts = [blank | json.loads(each.decode(errors="replace")) for each in earlier]
    if task["state"] in ("running", "succeeded"):
        attempts.append({key: task.get(key) for key in blank} | {"error": None})
        attempts[-1]["ending"] = "succeeded" if task["state"] == "succeeded" else None
    result = fields.get("result") or own_result
    args, kwargs = payloads.unpack(fields.get("args") or own_arguments)
    return task | {
        "options": {name: fields[name].decode() for name in KINDS if fields.get(name)},
        "generator": fields.get("generator", b"").decode() or None,
        "args": args,
        "kwargs": kwargs,
        "result": payloads.unpack(result) if result else None,
        "traceback": fields.get("traceback", b"").decode(errors="replace") or None,
        "attempts": attempts,
    }


def find(link: Link, wanted: Filter) -> Iterator[dict[str, Any]]:
    """State by state, reading only as far as it is asked. Finished tasks come newest first."""
    seen: set[str] = set()
    for each_state in wanted.states:
        candidates = _candidates(link, each_state)
        while ids := list(islice(candidates, PER_READ)):
            rows = link.pipeline([("HMGET", link.keys.task(each), *_SUMMARY) for each in ids])
            for task_id, values in zip(ids, rows, strict=True):
                task = _summary(task_id, dict(zip(_SUMMARY, values, strict=True)))
                if task["state"] == each_state and task_id not in seen and wanted.admits(task):
                    seen.add(task_id)
                    yield task


def _candidates(link: Link, wanted: State) -> Iterator[str]:
    """Ids from every place that lists tasks of this state. Some will have moved on."""
    keys = link.keys
    if wanted in FINISHED_STATES:
        for fields in _entries(link, keys.finished(wanted), newest_first=True):
            yield from reversed(pairs(fields)["ids"].decode().split(" "))
        yield from (each.decode() for each in _members(link, keys.pinned))
        return
    if wanted == "waiting":
        # In the order that tasks travel, so that one which moves meanwhile is met further on.
        yield from _unread(link)
        yield from (each.decode() for each in _scan(link, "SSCAN", keys.blocked, 1))
        for name in [*sorted(link.call("SMEMBERS", keys.unknown_names)), b""]:
            yield from (each.decode() for each in _members(link, keys.parked(name.decode())))
        for queue in reads.whole_hash(link, keys.queues):
            for page in _members(link, keys.queue(queue)):
                yield from codec.unpack(Page, page).bundle.ids
    for stage in reads.records(link, keys.stages, Stage):
        yield from stage.bundle.ids


def _unread(link: Link) -> Iterator[str]:
    for stream in (link.keys.submit, link.keys.events):
        for fields in _entries(link, stream, newest_first=False):
            try:
                yield from codec.from_entry(fields, Submitted).bundle.ids
            except InvalidInput:
                continue  # another kind of entry


def _entries(link: Link, key: str, *, newest_first: bool) -> Iterator[list[bytes]]:
    command, start, end = ("XREVRANGE", b"+", "-") if newest_first else ("XRANGE", b"-", "+")
    while entries := link.call(command, key, start, end, "COUNT", PER_READ // 4):
        yield from (fields for _, fields in entries)
        start = b"(" + entries[-1][0]


def _members(link: Link, key: str) -> Iterator[bytes]:
    """ZSCAN, unlike a range by rank, misses nothing when members are removed meanwhile."""
    return _scan(link, "ZSCAN", key, 2)


def _scan(link: Link, command: str, key: str, step: int) -> Iterator[bytes]:
    cursor = None
    while cursor != b"0":
        cursor, flat = link.call(command, key, cursor or 0, "COUNT", PER_READ // 4)
        yield from flat[::step]
