"""Turns what a task's function returned or raised into a result or a failure."""

from shunter._errors import Retry
from shunter._function import Function
from shunter._loading import user_traceback
from shunter_protocol.records import Failure

LONGEST_ERROR = 2000
LONGEST_TRACEBACK = 16_000


def failure_of(error: BaseException, task_id: str, function: Function | None) -> Failure:
    """With no function, the fault is in the arguments or the result, and a retry won't help."""
    kind = type(error).__name__
    if isinstance(error, Retry):
        return Failure(task_id, "retry", kind, str(error), after_ms=error.after_ms)
    try:
        message = str(error)
    except Exception:
        message = "(its message can't be shown)"
    return Failure(
        task_id,
        "exception",
        kind,
        _storable(message[:LONGEST_ERROR]),
        _storable(user_traceback(error)[-LONGEST_TRACEBACK:]) if function else "",
        retryable=function is not None and isinstance(error, function.retry_on),
    )


def _storable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()
