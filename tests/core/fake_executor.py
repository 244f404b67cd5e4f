"""Stands for an executor process, and does with each task what the test scripted."""

from collections import deque
from dataclasses import dataclass, field

from shunter_protocol.records import Failure
from shunter_workers.supervisor import events

START_MS = 30


@dataclass
class Run:
    worker: str
    attempt: int
    start: int
    end: int | None = None


@dataclass
class Script:
    duration_ms: int = 0
    fails: int = 0  # this many attempts raise
    kills: str = ""  # "executor" or "worker"
    obeys_stop: bool = False
    runs: list[Run] = field(default_factory=list)


class FakeExecutor:
    def __init__(self, worker, number):
        self.worker, self.number, self.clock = worker, number, worker.clock
        self.is_alive = True
        self.running = {}
        self._queued = deque()
        self._issued_to = self._started_to = 0
        self.clock.after(START_MS, self._tell, events.Ready(number))

    def run(self, run):
        self._issued_to = run.first_call + len(run.ids)
        self._queued += [(run.first_call + n, each, run) for n, each in enumerate(run.ids)]
        self.clock.after(0, self._start_next)

    def recall(self):
        self._queued.clear()
        news = events.Advanced(self.number, self._started_to, recalled_to=self._issued_to)
        self._started_to = self._issued_to
        self._tell(news)

    def stop(self, call):
        if call in self.running and self.running[call][0].obeys_stop:
            self.clock.after(1, self._finish, call)

    def die(self, cause="was killed by SIGKILL"):
        if self.is_alive:
            self.recall()
            self.vanish()
            self.clock.after(2, self.worker.executor_gone, self, cause)

    def vanish(self):
        self.is_alive = False
        for _, run, _ in self.running.values():
            run.end = self.clock.now
        self.running.clear()

    def _tell(self, event):
        if self.is_alive:
            self.worker.tell(event)

    def _start_next(self):
        while self.is_alive and self._queued and (self._queued[0][2].at_once or not self.running):
            call, task_id, issued = self._queued.popleft()
            script = self.worker.world.script_of(task_id)
            script.runs.append(
                Run(self.worker.name, issued.stage.bundle.attempt + 1, self.clock.now)
            )
            self.running[call] = script, script.runs[-1], issued.stage
            self._started_to = call + 1
            self._tell(events.Advanced(self.number, self._started_to))
            if script.kills:
                self.die() if script.kills == "executor" else self.worker.crash(restart_ms=500)
            else:
                self.clock.after(script.duration_ms, self._finish, call)

    def _finish(self, call):
        if call not in self.running:
            return
        script, run, _ = self.running.pop(call)
        run.end = self.clock.now
        news, took_us = events.Advanced(self.number, self._started_to), (run.end - run.start) * 1000
        if run.attempt <= script.fails or self.worker.fails_everything:
            news.failed.append((call, took_us, Failure("", "exception", "ValueError", "scripted")))
        else:
            news.succeeded.append((call, took_us, f"{run.worker} {run.attempt}".encode(), None))
        self._tell(news)
        self._start_next()
