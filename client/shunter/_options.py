"""The options as type checkers see them. docs/tasks.md says what each does."""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from typing import Literal, TypedDict

Duration = str | float | timedelta
Labels = Mapping[str, str | Sequence[str]]


class SharedOptions(TypedDict, total=False):
    cpu: float | str
    memory: int | str
    gpu: float | str
    gpu_memory: int | str
    resources: Mapping[str, int]
    concurrency: int
    require: Labels | None
    prefer: Labels | None
    spread: str | None
    priority: Literal["high", "medium", "low"]
    group: str | None
    delay: Duration | None
    timeout: Duration | None
    retries: int
    backoff: Duration
    max_backoff: Duration
    on_lost: Literal["retry", "fail"]
    stop_grace: Duration
    keep: Duration


class TaskOptions(SharedOptions, total=False):
    name: str
    retry_on: type[BaseException] | Sequence[type[BaseException]]


class CallOptions(SharedOptions, total=False):
    id: str
    at: datetime | str
