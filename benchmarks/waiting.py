"""Waiting that takes little CPU from what is being measured."""

from collections.abc import Callable

import tenacity

TIMEOUT_S = 90
POLL_S = 0.1


def until(
    condition: Callable[[], object], what: str, poll_s: float = POLL_S, timeout_s: float = TIMEOUT_S
) -> None:
    try:
        tenacity.Retrying(
            retry=tenacity.retry_if_result(lambda met: not met),
            wait=tenacity.wait_fixed(poll_s),
            stop=tenacity.stop_after_delay(timeout_s),
        )(condition)
    except tenacity.RetryError:
        raise TimeoutError(f"waited {timeout_s}s for {what}") from None
