"""An executor's own calls to Redis. A task must not fail because Redis was away or full."""

from collections.abc import Callable
from typing import TypeVar

from shunter_protocol.errors import BacklogFull, Unavailable

T = TypeVar("T")


def patiently(use: Callable[[], T]) -> T:
    """There is no deadline: a timeout or a cancel ends the executor."""
    import tenacity  # most executors never get here

    return tenacity.Retrying(
        retry=tenacity.retry_if_exception_type((Unavailable, BacklogFull)),
        wait=tenacity.wait_fixed(0.25),
    )(use)
