"""What follows an attempt that gave no result: another attempt, or failure."""

import random
from dataclasses import replace

from shunter_protocol.messages import Failure, Stage
from shunter_scheduler.core.commands import Command, EndAttempt
from shunter_scheduler.core.tasks.admission import Admission

LOST_ALLOWANCE = 3
AT_THE_FRONT = 0


class Attempts:
    def __init__(self, admission: Admission, out: list[Command], seed: str) -> None:
        self._admission = admission
        self._out = out
        self._random = random.Random(seed)

    def ended(self, stage: Stage, ids: list[str], failure: Failure, worker: str, now: int) -> None:
        bundle, options = stage.bundle.of(ids), stage.bundle.options
        due_at: int | None
        if failure.ending == "retry":
            wait_ms = failure.after_ms
            due_at = now + (self._backoff_ms(stage, bundle.attempt) if wait_ms is None else wait_ms)
        elif options.at_most_once and (
            failure.shared or failure.ending in ("signal", "lost", "interrupted")
        ):
            due_at = None
        elif failure.ending == "interrupted":
            due_at = AT_THE_FRONT
        elif failure.shared:
            # Nobody is charged on a guess. Run alone, the guilty one shows itself.
            bundle, due_at = replace(bundle, alone=True, avoid=worker), AT_THE_FRONT
        elif failure.ending in ("signal", "lost"):
            bundle = replace(bundle, losses=bundle.losses + 1, alone=True, avoid=worker)
            due_at = AT_THE_FRONT if bundle.losses <= LOST_ALLOWANCE else None
            if due_at is None:
                failure = replace(failure, error=f"{failure.error}; lost {bundle.losses} times")
        else:
            bundle = replace(bundle, failures=bundle.failures + 1, avoid=worker)
            may_retry = failure.retryable and bundle.failures <= options.retries
            due_at = now + self._backoff_ms(stage, bundle.failures - 1) if may_retry else None
        self._out.append(EndAttempt(stage.id, bundle, failure, due_at))
        # Those that the stage never took come back through the delayed set, whatever was decided.
        self._admission.expect(now)

    def _backoff_ms(self, stage: Stage, earlier: int) -> int:
        options = stage.bundle.options
        jitter = self._random.uniform(1, 1.25)
        return min(int((options.backoff_ms << min(earlier, 40)) * jitter), options.max_backoff_ms)
