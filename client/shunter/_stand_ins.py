"""Backends for users' tests. Arguments and results pass through the codec, as they do in Redis."""

import asyncio
import contextvars
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from shunter import _context
from shunter._app import App
from shunter._backend import Deliver, Outcome
from shunter._calling import failure_of
from shunter._errors import TaskCancelled, TaskFailed, UnknownTask
from shunter._function import Function
from shunter_protocol import payloads
from shunter_protocol.errors import InvalidInput, ShunterError
from shunter_protocol.messages import Failure, State
from shunter_protocol.options import Fields, merge, options_of
from shunter_protocol.requests import Submission

MOST_INLINE_ATTEMPTS = 1000  # a task that always raises Retry must not hang a test


@dataclass(frozen=True)
class Call:
    """One captured submit. `options` has those that were declared or given, as text."""

    task: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    options: dict[str, str]
    id: str


class _StandIn:
    def __init__(self, app: App) -> None:
        self._app = app
        self._outcomes: dict[str, Outcome | None] = {}

    def _accept(self, task: str, task_id: str, arguments: bytes, fields: Fields) -> None:
        raise NotImplementedError

    def submit(self, submission: Submission) -> None:
        fields = submission.options.fields
        if not submission.resolved and (declared := self._app._tasks.get(submission.task)):
            fields = merge(declared._definition.options, fields)
        for task_id, arguments in zip(submission.ids, submission.arguments, strict=True):
            if task_id not in self._outcomes:
                self._outcomes[task_id] = None
                self._accept(submission.task, task_id, arguments, fields)

    def submit_soon(self, submission: Submission) -> Future[None]:
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(self.submit, submission)

    def outcomes(self, ids: list[str]) -> list[Outcome | None]:
        return [self._outcomes.get(each, UnknownTask(each)) for each in ids]

    def watch(self, ids: list[str], deliver: Deliver) -> Callable[[], None]:
        never = ShunterError("a captured task never runs, so it has no result: use inline(app)")
        deliver([(i, each or never) for i, each in zip(ids, self.outcomes(ids), strict=True)])
        return lambda: None

    def state(self, task_id: str) -> State:
        [outcome] = self.outcomes([task_id])
        if isinstance(outcome, UnknownTask):
            raise outcome
        if isinstance(outcome, ShunterError):
            return "cancelled" if isinstance(outcome, TaskCancelled) else "failed"
        return "succeeded" if outcome else "waiting"

    def why(self, task_id: str) -> str:
        return f"{self.state(task_id)}, under shunter.testing"

    def cancel(self, ids: list[str]) -> list[State | None]:
        known = [each for each in ids if each in self._outcomes]
        self._outcomes.update({i: self._outcomes[i] or TaskCancelled(i) for i in known})
        return [self.state(each) if each in self._outcomes else None for each in ids]

    def close(self) -> None:
        pass


class Capture(_StandIn):
    def __init__(self, app: App) -> None:
        super().__init__(app)
        self.calls: list[Call] = []

    def _accept(self, task: str, task_id: str, arguments: bytes, fields: Fields) -> None:
        declared = self._app._tasks.get(task)
        unpack = declared._code.unpack_arguments if declared else payloads.unpack
        args, kwargs = unpack(arguments)
        self.calls.append(Call(task, tuple(args), kwargs, dict(fields), task_id))


class Inline(_StandIn):
    def _accept(self, task: str, task_id: str, arguments: bytes, fields: Fields) -> None:
        if (declared := self._app._tasks.get(task)) is None:
            raise InvalidInput(f"this app has no task {task}, so inline(app) can't run it")
        retries = options_of(fields).retries
        for attempt in range(1, MOST_INLINE_ATTEMPTS + 1):
            own = contextvars.copy_context()
            own.run(_context.current.set, _context.Context(task_id, attempt, "inline"))
            ended = own.run(self._attempt, declared._code, task_id, arguments)
            if isinstance(ended, bytes):
                self._outcomes[task_id] = ended
                return
            retries -= ended.ending != "retry"
            cause = ended.error_type, ended.error, ended.traceback
            self._outcomes[task_id] = TaskFailed(task_id, *cause)
            if retries < 0 or not ended.retryable:
                return

    def _attempt(self, function: Function, task_id: str, arguments: bytes) -> bytes | Failure:
        at_fault = None
        try:
            args, kwargs = function.unpack_arguments(arguments)
            at_fault = function
            value = function.call(*args, **kwargs)
            if function.is_async:
                with ThreadPoolExecutor(1) as thread:  # this one may be running a loop
                    value = thread.submit(
                        contextvars.copy_context().run, asyncio.run, value
                    ).result()
            at_fault = None
            return payloads.pack(value, "the result", self._app._payload_limit)
        except Exception as error:
            return failure_of(error, task_id, at_fault)
