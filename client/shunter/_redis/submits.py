"""Sends submissions. Those of asyncio callers share round trips."""

import threading
from concurrent.futures import Future
from dataclasses import replace
from typing import NamedTuple

import tenacity

from shunter._redis.pool import Pool
from shunter_protocol.errors import BacklogFull, Unavailable
from shunter_protocol.redis.link import Link, OutOfMemory
from shunter_protocol.redis.writes import submission_for_lua
from shunter_protocol.requests import Submission

REPLICA_WAIT_MS = 2000
SHARED_TASKS = 1000
SHARED_BYTES = 1024**2
SENDER_IDLE_S = 1.0


class Limits(NamedTuple):
    replicas: int = 0
    max_backlog: int = 0
    backlog_wait_ms: int = 0


class Submits:
    def __init__(self, pool: Pool, limits: Limits) -> None:
        self._pool = pool
        self._limits = limits
        self._queued: list[tuple[Submission, Future[None]]] = []
        self._changed = threading.Condition()
        self._is_sending = False

    def send(self, submissions: list[Submission]) -> None:
        if not self._limits.backlog_wait_ms:
            self._pool.call(lambda link: self._write(link, submissions))
            return
        tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(BacklogFull),
            wait=tenacity.wait_exponential(0.01, max=0.25),
            stop=tenacity.stop_after_delay(self._limits.backlog_wait_ms / 1000),
            reraise=True,
        )(self._pool.call, lambda link: self._write(link, submissions))

    def send_soon(self, submission: Submission) -> Future[None]:
        sent: Future[None] = Future()
        with self._changed:
            self._queued.append((submission, sent))
            self._changed.notify()
            if not self._is_sending:
                self._is_sending = True
                threading.Thread(
                    target=self._send_queued, name="shunter-submit", daemon=True
                ).start()
        return sent

    def _write(self, link: Link, submissions: list[Submission]) -> None:
        replicas, max_backlog, _ = self._limits
        try:
            prepared = [submission_for_lua(link, each, accepted=False) for each in submissions]
            is_taken = link.run("submit", prepared, max_backlog, bool(replicas))
        except OutOfMemory as error:
            raise BacklogFull(f"{error}: submit again once tasks have finished") from None
        if not is_taken:
            raise BacklogFull(f"the backlog is at its limit of {max_backlog:,} waiting tasks")
        if replicas and (reached := link.call("WAIT", replicas, REPLICA_WAIT_MS)) < replicas:
            raise Unavailable(
                f"the submit reached {reached} of {replicas} replicas of {link.address}; "
                "the primary has it, so it may run"
            )

    def _send_queued(self) -> None:
        while taken := self._take_queued():
            wanted = [(each, sent) for each, sent in taken if sent.set_running_or_notify_cancel()]
            try:
                self.send(_merged([submission for submission, _ in wanted]))
            except Exception as error:
                for _, sent in wanted:
                    sent.set_exception(error)
            else:
                for _, sent in wanted:
                    sent.set_result(None)

    def _take_queued(self) -> list[tuple[Submission, Future[None]]]:
        # The backlog limit admits all of a call or none, so under one each goes alone.
        most = 1 if self._limits.max_backlog else SHARED_TASKS
        with self._changed:
            self._is_sending = bool(self._changed.wait_for(lambda: self._queued, SENDER_IDLE_S))
            count = size = 0
            while count < min(most, len(self._queued)) and size < SHARED_BYTES:
                size += len(self._queued[count][0].arguments[0])
                count += 1
            taken, self._queued = self._queued[:count], self._queued[count:]
        return taken


def _merged(submissions: list[Submission]) -> list[Submission]:
    merged: list[Submission] = []
    last_kind = None
    for each in submissions:
        if (kind := (each.task, each.options, each.resolved, each.due_at)) != last_kind:
            merged.append(replace(each, ids=[], arguments=[]))
        merged[-1].ids += each.ids
        merged[-1].arguments += each.arguments
        last_kind = kind
    return merged
