"""Tasks and handles on Redis."""

from collections.abc import Callable
from concurrent.futures import Future
from functools import partial

from shunter._backend import Deliver, Outcome
from shunter._inspect import actions, tasks, why
from shunter._redis.outcomes import read_outcomes
from shunter._redis.pool import Pool
from shunter._redis.submits import Limits, Submits
from shunter._redis.waiter import Waiter
from shunter_protocol.messages import State
from shunter_protocol.redis.address import Address
from shunter_protocol.requests import Submission


class RedisBackend:
    def __init__(self, address: Address, limits: Limits) -> None:
        self._pool = Pool(address)
        self._submits = Submits(self._pool, limits)
        self._waiter = Waiter(self._pool)

    def submit(self, submission: Submission) -> None:
        self._submits.send([submission])

    def submit_soon(self, submission: Submission) -> Future[None]:
        return self._submits.send_soon(submission)

    def outcomes(self, ids: list[str]) -> list[Outcome | None]:
        return self._pool.call(partial(read_outcomes, ids=ids))

    def watch(self, ids: list[str], deliver: Deliver) -> Callable[[], None]:
        return self._waiter.watch(ids, deliver)

    def state(self, task_id: str) -> State:
        return self._pool.call(partial(tasks.state, task_id=task_id))

    def why(self, task_id: str) -> str:
        return self._pool.call(partial(why.why, task_id=task_id))

    def cancel(self, ids: list[str]) -> list[State | None]:
        return self._pool.call(partial(actions.cancel, ids=ids))

    def close(self) -> None:
        self._waiter.close()
        self._pool.close()
