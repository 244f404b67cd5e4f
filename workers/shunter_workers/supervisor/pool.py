"""Executors between slots: which one serves next, and when one is retired."""

import itertools

from shunter_protocol.messages import Stage
from shunter_protocol.timers import Timers
from shunter_workers.supervisor.instructions import Instruction, Kill, Setting, Spawn
from shunter_workers.supervisor.state import Executor

IDLE_MS = 120_000
MOST_STARTED_AHEAD = 4
MOST_CALLS = 2**31  # a ticket has four bytes, so that the largest concurrency's fit in a pipe


class Pool:
    def __init__(self, out: list[Instruction], cpus: int, most_calls: int) -> None:
        self.executors: dict[int, Executor] = {}
        self._out = out
        self._most_calls = most_calls or MOST_CALLS
        self._most_idle = 2 * cpus + 2
        self._ids = itertools.count(1)
        self._idle: dict[int, Executor] = {}  # longest idle first
        self._timers: Timers[int] = Timers()
        for _ in range(min(cpus, MOST_STARTED_AHEAD)):
            executor = self._spawn(Setting())
            self._idle[executor.id] = executor

    def calls_left(self, executor: Executor) -> int:
        return self._most_calls - executor.next_call

    def take(self, stage: Stage) -> Executor:
        size = stage.bundle.options.size
        setting = Setting(stage.cards, -(-size.cpu_milli // 1000))
        use = (stage.task, size.memory_bytes)
        fit = [e for e in self._idle.values() if e.setting == setting and _is_clean_for(e, use)]
        executor = max(reversed(fit), key=lambda each: each.is_ready, default=None)
        if executor:
            self._unlist(executor)
        # What an idle executor has allocated on a card is in no ledger.
        for other in list(self._idle.values()) if stage.cards else ():
            if other.setting != setting and set(other.setting.cards) & set(stage.cards):
                self._retire(other)
        executor = executor or self._spawn(setting)
        executor.last_use = use
        return executor

    def give_back(self, executor: Executor, now: int) -> None:
        self._idle[executor.id] = executor
        self._timers.set(executor.id, now + IDLE_MS)
        if self.calls_left(executor) <= 0:
            self._retire(executor)
        elif len(self._idle) > self._most_idle:
            self._retire(next(iter(self._idle.values())))

    def exited(self, executor: Executor) -> None:
        self._unlist(executor)
        del self.executors[executor.id]

    def tick(self, now: int) -> None:
        for executor in map(self._idle.__getitem__, self._timers.expired(now)):
            if len(self._idle) > 1 or executor.setting.cards:
                self._retire(executor)

    @property
    def wake_at(self) -> int:
        return self._timers.next_at

    def _spawn(self, setting: Setting) -> Executor:
        executor = Executor(next(self._ids), setting)
        self.executors[executor.id] = executor
        self._out.append(Spawn(executor.id, setting))
        return executor

    def _retire(self, executor: Executor) -> None:
        self._unlist(executor)
        executor.is_killed = True
        self._out.append(Kill(executor.id, gently=True))

    def _unlist(self, executor: Executor) -> None:
        self._idle.pop(executor.id, None)
        self._timers.clear(executor.id)


def _is_clean_for(executor: Executor, use: tuple[str, int]) -> bool:
    """A task answers for what earlier calls of its own left behind, but not for other tasks'."""
    limit = use[1]
    return not limit or executor.idle_bytes < (limit if executor.last_use == use else limit // 2)
