"""What a simulation takes and gives. Times are ms since its start."""

from dataclasses import dataclass, field

from shunter_protocol.options import Options
from shunter_protocol.shape import WorkerInfo
from shunter_scheduler.core.placement.explain import Explanation


@dataclass(slots=True)
class Run:
    """One stay of a task on a worker."""

    worker: str
    cards: tuple[int, ...]
    start_at: int
    end_at: int | None = None


@dataclass(slots=True, eq=False)
class Task:
    name: str
    options: Options
    submit_at: int = 0
    duration_ms: int | None = None  # None never ends
    runs: list[Run] = field(default_factory=list)

    @property
    def has_finished(self) -> bool:
        return bool(self.runs) and self.runs[-1].end_at is not None


@dataclass(slots=True)
class Unplaced:
    """Tasks of one shape that never started."""

    explanation: Explanation
    tasks: list[Task] = field(default_factory=list)

    @property
    def could_ever_fit(self) -> bool:
        never = (each.workers for each in self.explanation.reasons if each.outlook == "never")
        return sum(never) < self.explanation.workers


@dataclass(slots=True)
class Outcome:
    workers: list[WorkerInfo]
    tasks: list[Task]
    unplaced: list[Unplaced]  # the most tasks first
    end_at: int  # the last time that a task arrived, started or ended
