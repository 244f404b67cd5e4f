"""Reads how tasks ended."""

from shunter._backend import Outcome
from shunter._errors import TaskCancelled, TaskFailed, UnknownTask
from shunter_protocol.redis.link import Link

IDS_PER_CALL = 1000
_UNKNOWN, _UNFINISHED, _READ_THE_REST = range(3)


def read_outcomes(link: Link, ids: list[str]) -> list[Outcome | None]:
    outcomes: list[Outcome | None] = []
    for start in range(0, len(ids), IDS_PER_CALL):
        some = ids[start : start + IDS_PER_CALL]
        for task_id, found in zip(some, link.run("outcomes", some), strict=True):
            if found == _READ_THE_REST:
                found = _read_one(link, task_id)
            elif found == _UNKNOWN:
                found = UnknownTask(task_id)
            outcomes.append(None if found == _UNFINISHED else found)
    return outcomes


def _read_one(link: Link, task_id: str) -> Outcome | None:
    fields = ("state", "result", "error_type", "error", "traceback")
    state, result, *cause = link.call("HMGET", link.keys.task(task_id), *fields)
    if state == b"failed":
        return TaskFailed(task_id, *((part or b"").decode(errors="replace") for part in cause))
    if state == b"cancelled":
        return TaskCancelled(task_id)
    if state == b"succeeded":
        return result or link.call("GET", link.keys.result(task_id)) or UnknownTask(task_id)
    return None if state else UnknownTask(task_id)
