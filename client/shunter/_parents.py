"""Arguments that hold handles: checked without their results, and run with them."""

from collections.abc import Callable
from typing import Any

from shunter._backend import Outcome
from shunter._errors import UnknownTask
from shunter._function import Function
from shunter_protocol import payloads
from shunter_protocol.errors import ShunterError

Arguments = tuple[list[Any], dict[str, Any]]
ReadOutcomes = Callable[[list[str]], list[Outcome | None]]


def check_arguments(function: Function, payload: bytes) -> None:
    """Those with a handle inside can be checked only when the task runs."""
    unknown = ShunterError()
    _converted(function, payloads.unpack(payload, lambda _: unknown))


def arguments_for(function: Function, payload: bytes, read: ReadOutcomes) -> Arguments:
    """A parent that failed, which `on_parent_failure` may allow, is passed as its error."""
    try:
        args, kwargs = payloads.unpack_plain(payload)
    except ValueError:
        return _with_results(function, payload, read)
    return function.converted(args, kwargs)


def _with_results(function: Function, payload: bytes, read: ReadOutcomes) -> Arguments:
    parents: dict[str, None] = {}
    unpacked = payloads.unpack(payload, parents.setdefault)
    if not parents:
        return function.converted(*unpacked)
    outcomes = dict(zip(parents, read(list(parents)), strict=True))

    def result_of(task_id: str) -> object:
        outcome = outcomes[task_id]
        if isinstance(outcome, UnknownTask):
            raise outcome
        if outcome is None:
            return ShunterError(f"task {task_id} failed, and is being retried")
        return payloads.unpack(outcome) if isinstance(outcome, bytes) else outcome

    return _converted(function, payloads.unpack(payload, result_of))


def _converted(function: Function, unpacked: Arguments) -> Arguments:
    args, kwargs = unpacked
    places: list[tuple[int | str, Any]] = [*enumerate(args), *kwargs.items()]
    return function.converted(args, kwargs, {place for place, value in places if _has_error(value)})


def _has_error(value: object) -> bool:
    unvisited = [value]
    while unvisited:
        if isinstance(each := unvisited.pop(), ShunterError):
            return True
        if isinstance(each, list | dict):
            unvisited += each.values() if isinstance(each, dict) else each
    return False
