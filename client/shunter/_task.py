"""Tasks, and the ways to submit them."""

import asyncio
import functools
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, Protocol, TypeVar, Unpack

from shunter._function import Function
from shunter._handles import Handle, Handles
from shunter._options import CallOptions
from shunter_protocol import payloads
from shunter_protocol.errors import InvalidInput
from shunter_protocol.messages import Definition
from shunter_protocol.names import check_name, random_id
from shunter_protocol.options import Fields, check_combination, merge, options_of, to_fields
from shunter_protocol.requests import Submission
from shunter_protocol.units import parse_instant_ms

if TYPE_CHECKING:
    from shunter._app import App

P = ParamSpec("P")
R = TypeVar("R")  # the result
Returned = TypeVar("Returned")  # what a direct call gives: the result, or a coroutine
Item = TypeVar("Item", contravariant=True)

CHUNK_TASKS = 1000
CHUNK_BYTES = 1024**2


class _TakesOne(Protocol[Item, R]):
    """How type checkers learn what `map` takes."""

    def submit(self, item: Item, /) -> Handle[R]: ...

    def _map(self, items: Iterable[Any]) -> Handles[R]: ...


class Signature(Generic[P, R]):
    """A task with the options of a call."""

    def __init__(self, app: "App", name: str) -> None:
        self.name = name
        self._app = app
        self._function: Function | None = None
        self._options = options_of({})
        self._id = ""
        self._due_at = 0

    def options(self, **options: Unpack[CallOptions]) -> "Signature[P, R]":
        """A copy in which these options replace the earlier ones. Label maps merge."""
        values: dict[str, object] = dict(options)
        changed: Signature[P, R] = Signature(self._app, self.name)
        changed._function, changed._id, changed._due_at = self._function, self._id, self._due_at
        if "at" in values and "delay" in values:
            raise InvalidInput("at and delay are both given: give one of them")
        if "id" in values:
            changed._id = check_name("id", values.pop("id"))
        if "at" in values:
            changed._due_at = max(1, parse_instant_ms("at", values.pop("at")))
        elif "delay" in values:
            changed._due_at = 0
        changed._set_fields(merge(self._options.fields, to_fields(values)))
        return changed

    def submit(self, *args: P.args, **kwargs: P.kwargs) -> Handle[R]:
        """Returns once Redis has the task."""
        submission = self._submission([self._id or random_id()], [self._pack(args, kwargs)])
        self._app._backend.submit(submission)
        return Handle(self._app, submission.ids[0], self._function)

    async def submit_async(self, *args: P.args, **kwargs: P.kwargs) -> Handle[R]:
        submission = self._submission([self._id or random_id()], [self._pack(args, kwargs)])
        await asyncio.wrap_future(self._app._backend.submit_soon(submission))
        return Handle(self._app, submission.ids[0], self._function)

    def map(self: "_TakesOne[Item, R]", items: Iterable[Item]) -> Handles[R]:
        """Submit one task for each item. With `id="job"` they are job.0, job.1 and so on."""
        return self._map(items)

    async def map_async(self: "_TakesOne[Item, R]", items: Iterable[Item]) -> Handles[R]:
        return await asyncio.to_thread(self._map, items)

    def _map(self, items: Iterable[Any]) -> Handles[R]:
        ids: list[str] = []
        try:
            for chunk in self._chunks(items):
                self._app._backend.submit(chunk)
                ids += chunk.ids
        except Exception as error:
            if ids:
                error.add_note(f"map had already submitted {ids[0]} to {ids[-1]}, which will run")
            raise
        return Handles(self._app, ids, self._function)

    def _set_fields(self, fields: Fields) -> None:
        self._options = options_of(fields)
        if self._function:
            check_combination(self.name, self._options, self._function.is_async)

    def _pack(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bytes:
        payload = payloads.pack((args, kwargs), "the arguments", self._app._payload_limit)
        if self._function:
            self._function.unpack_arguments(payload)  # so that they fail here, not on a worker
        return payload

    def _submission(self, ids: list[str], arguments: list[bytes]) -> Submission:
        resolved = self._function is not None
        return Submission(self.name, self._options, ids, arguments, resolved, self._due_at)

    def _chunks(self, items: Iterable[Any]) -> Iterator[Submission]:
        stem = self._id or random_id()
        most = min(CHUNK_TASKS, self._app._max_backlog or CHUNK_TASKS)
        chunk, size = self._submission([], []), 0
        for number, item in enumerate(items):
            payload = self._pack((item,), {})
            chunk.ids.append(f"{stem}.{number}")
            chunk.arguments.append(payload)
            size += len(payload)
            if len(chunk.ids) >= most or size >= CHUNK_BYTES:
                yield chunk
                chunk, size = self._submission([], []), 0
        if chunk.ids:
            yield chunk


class Task(Signature[P, R], Generic[P, R, Returned]):
    """A declared task. Calling it runs the function here, as if it had no decorator."""

    def __init__(self, app: "App", function: Function, fields: Fields) -> None:
        functools.update_wrapper(self, function.call, updated=())
        super().__init__(app, function.name)
        self._function = self._code = function
        self._set_fields(fields)
        self._definition = Definition(function.name, fields, function.is_async)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> Returned:
        returned: Returned = self._code.call(*args, **kwargs)
        return returned

    def __repr__(self) -> str:
        return f"<task {self.name}>"
