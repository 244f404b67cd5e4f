"""What the scheduler's loop leaves for another thread to read."""

import threading
import time
from dataclasses import dataclass, field

from shunter_scheduler.core.cluster.tally import Durations
from shunter_scheduler.core.machine import Core


@dataclass(slots=True)
class Vitals:
    core: Core | None = None  # while it leads
    lock: threading.Lock = field(default_factory=threading.Lock)  # held by whoever uses the core
    turned_at: float = field(default_factory=time.monotonic)
    answered_at: float | None = None  # when Redis last took a commit, or a try for the lead
    terms: int = 0
    cycles: Durations = field(default_factory=Durations)

    def answered(self) -> None:
        self.turned_at = self.answered_at = time.monotonic()

    def lost_redis(self) -> None:
        self.turned_at, self.answered_at = time.monotonic(), None
