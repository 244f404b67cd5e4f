"""Which workers are dead, and which are alive but fail everything."""

from dataclasses import dataclass

from shunter_protocol.timers import Timers
from shunter_protocol.units import format_duration
from shunter_scheduler.core.cluster.workers import Cluster
from shunter_scheduler.core.commands import CallRoll, Command, Evict, SetAside
from shunter_scheduler.core.events import RollCall
from shunter_scheduler.core.settings import Settings

ROLL_CALL_MS = 200
FAILURES_TO_SET_ASIDE = 8
FAILURES_ON_TRIAL = 2
FIRST_SET_ASIDE_MS = 5000
LONGEST_SET_ASIDE_MS = 300_000


class Leases:
    """A core lives on one unbroken connection, so it can trust what it saw and nothing earlier."""

    def __init__(self, cluster: Cluster, out: list[Command], settings: Settings, now: int) -> None:
        self.wake_at = now
        self._cluster = cluster
        self._out = out
        self._settings = settings
        self._watching_since = self._last_roll_at = now
        self._seen_connected: set[str] = set()
        self._disconnected_at: dict[str, int] = {}

    def tick(self, now: int) -> None:
        if self.wake_at <= now:
            self.wake_at = now + ROLL_CALL_MS
            if workers := list(self._cluster.workers):
                self._out.append(CallRoll(workers, now - self._settings.worker_lease_ms))
            else:
                self._last_roll_at = now

    def joined(self, worker: str) -> None:
        self._seen_connected.add(worker)

    def left(self, worker: str) -> None:
        self._seen_connected.discard(worker)

    def roll_called(self, roll: RollCall, now: int) -> None:
        lease_ms, wait_ms = self._settings.worker_lease_ms, self._settings.disconnect_wait_ms
        # Redis may have stood still for a while, and then no worker could reach it.
        gap_ms = now - self._last_roll_at
        if gap_ms > wait_ms // 2 + ROLL_CALL_MS:
            self._disconnected_at.clear()
        if gap_ms > lease_ms // 4:
            self._watching_since = now
        self._last_roll_at = now
        self._seen_connected |= self._cluster.workers.keys() - roll.disconnected
        self._disconnected_at = {
            worker: self._disconnected_at.get(worker, now)
            for worker in roll.disconnected
            if worker in self._seen_connected
        }
        for worker, since in self._disconnected_at.items():
            if now - since >= wait_ms:
                self._out.append(Evict(worker, since, "its connection closed"))
                self._disconnected_at[worker] = now
        if now - self._watching_since >= lease_ms:
            reason = f"it was silent for {format_duration(lease_ms)}"
            self._out += (Evict(worker, now - lease_ms, reason) for worker in roll.overdue)


@dataclass(slots=True)
class _Streak:
    since: int
    failures: int = 0
    times_set_aside: int = 0


class Health:
    """Sets a worker aside when it keeps failing at a task that succeeds elsewhere."""

    def __init__(self, cluster: Cluster, out: list[Command]) -> None:
        self._cluster = cluster
        self._out = out
        self._streaks: dict[str, _Streak] = {}
        self._succeeded_at: dict[str, int] = {}  # by task name
        self._returns: Timers[str] = Timers()

    def is_failing(self, worker: str) -> bool:
        return worker in self._streaks and self._streaks[worker].failures > 1

    def succeeded(self, worker: str, task: str, now: int) -> None:
        self._streaks.pop(worker, None)
        self._succeeded_at[task] = now

    def failed(self, worker: str, task: str, now: int) -> None:
        """Counted once for each report, so that one batch of bad input is no streak."""
        streak = self._streaks.setdefault(worker, _Streak(since=now))
        if worker in self._returns:
            return
        streak.failures += 1
        # Its own success would have ended the streak, so this one was another worker's.
        works_elsewhere = self._succeeded_at.get(task, -1) > streak.since
        if streak.failures >= FAILURES_TO_SET_ASIDE and works_elsewhere:
            wait_ms = FIRST_SET_ASIDE_MS << min(streak.times_set_aside, 16)
            until_at = now + min(wait_ms, LONGEST_SET_ASIDE_MS)
            trial = FAILURES_TO_SET_ASIDE - FAILURES_ON_TRIAL
            self._streaks[worker] = _Streak(now, trial, streak.times_set_aside + 1)
            self._cluster.set_aside(worker, True)
            self._returns.set(worker, until_at)
            self._out.append(SetAside(worker, until_at))

    def left(self, worker: str) -> None:
        self._streaks.pop(worker, None)
        self._returns.clear(worker)

    def tick(self, now: int) -> None:
        for worker in self._returns.expired(now):
            self._cluster.set_aside(worker, False)

    @property
    def wake_at(self) -> int:
        return self._returns.next_at
