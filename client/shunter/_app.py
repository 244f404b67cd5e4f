"""An app: a set of tasks, and the namespace that they go to."""

import functools
import inspect
import os
import weakref
from collections.abc import Callable, Coroutine
from typing import Any, ParamSpec, Protocol, TypeVar, Unpack, overload

from shunter._backend import Backend
from shunter._function import Function
from shunter._handles import Handle
from shunter._options import Duration, TaskOptions
from shunter._task import Signature, Task
from shunter_protocol import payloads, units
from shunter_protocol.errors import InvalidInput, shown
from shunter_protocol.messages import Definition
from shunter_protocol.names import COMMAND_TASK, check_name, check_namespace
from shunter_protocol.options import to_fields

P = ParamSpec("P")
R = TypeVar("R")


class _Decorator(Protocol):
    @overload
    def __call__(
        self, function: Callable[P, Coroutine[Any, Any, R]], /
    ) -> Task[P, R, Coroutine[Any, Any, R]]: ...
    @overload
    def __call__(self, function: Callable[P, R], /) -> Task[P, R, R]: ...


class App:
    """Connects on first use. Safe to share between threads, and across a fork.

    `url` and `namespace` default to SHUNTER_URL and SHUNTER_NAMESPACE. `max_payload` limits one
    task's arguments and its result. A submit returns once `replicas` replicas have it. While
    `max_backlog` tasks wait, a submit waits for up to `backlog_wait`, then raises `BacklogFull`.
    """

    def __init__(
        self,
        url: str | None = None,
        namespace: str | None = None,
        *,
        max_payload: int | str | None = None,
        replicas: int = 0,
        max_backlog: int | None = None,
        backlog_wait: Duration = 0,
    ) -> None:
        self._url = url
        self._namespace = namespace and check_namespace(namespace)
        self._payload_limit = payloads.limit_bytes(max_payload)
        self._replicas = units.parse_count("replicas", replicas)
        self._max_backlog = 0
        if max_backlog is not None:
            self._max_backlog = units.parse_count("max_backlog", max_backlog, least=1)
        self._backlog_wait_ms = units.parse_duration_ms("backlog_wait", backlog_wait)
        self._tasks: dict[str, Task[..., Any, Any]] = {}
        self._stand_in: Backend | None = None
        self._connected: dict[int, Backend] = {}  # by process id

    @overload
    def task(
        self, function: Callable[P, Coroutine[Any, Any, R]], /, **options: Unpack[TaskOptions]
    ) -> Task[P, R, Coroutine[Any, Any, R]]: ...
    @overload
    def task(
        self, function: Callable[P, R], /, **options: Unpack[TaskOptions]
    ) -> Task[P, R, R]: ...
    @overload
    def task(self, /, **options: Unpack[TaskOptions]) -> _Decorator: ...

    def task(self, function: Any = None, /, **options: Any) -> Any:
        """Declare a task, as `@app.task` or `@app.task(cpu=2, ...)`."""
        if function is None:
            return functools.partial(self.task, **options)
        if not callable(function):
            raise InvalidInput(f"@app.task({shown(function)}) is not valid: options need keywords")
        name = check_name("name", options.pop("name", getattr(function, "__name__", None)))
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise InvalidInput(f"{name} yields, and a task has one result: return a list")
        retry_on = _exception_classes(options.pop("retry_on", Exception))
        task: Task[..., Any, Any] = Task(
            self, Function(name, function, retry_on), to_fields(options)
        )
        if name == COMMAND_TASK:
            raise InvalidInput(f"the name {name} is Shunter's own: choose another")
        if other := self._tasks.get(name):
            raise InvalidInput(
                f"two tasks are named {name}, in {other.__module__} and in {task.__module__}: "
                "give one of them another with name=..."
            )
        self._tasks[name] = task
        return task

    def signature(self, name: str) -> Signature[..., Any]:
        """A task by its name alone. It gets the options that its code declares."""
        return Signature(self, check_name("name", name))

    def handle(self, task_id: str) -> Handle[Any]:
        """A task that was submitted earlier, perhaps by another process."""
        return Handle(self, check_name("id", task_id), None)

    def close(self) -> None:
        """Close the connections. The app connects again if it is used."""
        if backend := self._connected.pop(os.getpid(), None):
            backend.close()

    def _redirect(self, url: str, namespace: str) -> None:
        """On a worker, the tasks that tasks submit go to that worker's own cluster."""
        self.close()
        self._url, self._namespace = url, namespace

    def _definitions(self) -> list[Definition]:
        return [task._definition for task in self._tasks.values()]

    @property
    def _backend(self) -> Backend:
        return self._stand_in or self._connected.get(os.getpid()) or self._connect()

    def _connect(self) -> Backend:
        backend = self._connected.setdefault(
            os.getpid(), self._new_backend(self._url, self._namespace)
        )
        weakref.finalize(self, _close_in, os.getpid(), backend)
        return backend

    def _new_backend(self, url: str | None, namespace: str | None) -> Backend:
        # Not at the top: executors import every app, and most never need Redis.
        from shunter._redis.backend import RedisBackend
        from shunter._redis.submits import Limits
        from shunter_protocol.redis.address import Address

        limits = Limits(self._replicas, self._max_backlog, self._backlog_wait_ms)
        return RedisBackend(Address(url, namespace), limits)


def _close_in(pid: int, backend: Backend) -> None:
    if os.getpid() == pid:
        backend.close()


def _exception_classes(given: object) -> tuple[type[BaseException], ...]:
    classes = tuple(given) if isinstance(given, list | tuple) else (given,)
    if not classes or not all(
        isinstance(c, type) and issubclass(c, BaseException) for c in classes
    ):
        raise InvalidInput(
            f"retry_on={shown(given)} is not valid: write an exception class, or a tuple of them"
        )
    return classes
