"""The supervisor's records of its slots, stages and executors."""

from dataclasses import dataclass, field

from shunter_protocol.messages import Failure, Reported, Stage
from shunter_protocol.requests import Report
from shunter_protocol.shape import Size
from shunter_workers.supervisor.instructions import Setting


@dataclass(slots=True, eq=False)
class Executor:
    id: int
    setting: Setting
    is_ready: bool = False
    is_killed: bool = False
    slot: "Slot | None" = None
    last_stage: Stage | None = None
    idle_bytes: int = 0
    next_call: int = 0
    started_to: int = 0
    calls: dict[int, tuple["Job", str]] = field(default_factory=dict)  # not yet concluded
    # How calls that were told to stop will be reported, whatever they do. None is as dropped.
    verdicts: dict[int, Failure | None] = field(default_factory=dict)
    unswept: list[int] = field(default_factory=list)  # stopped, but their children may live

    @property
    def running(self) -> list[int]:
        return [call for call in self.calls if call < self.started_to]


@dataclass(slots=True, eq=False)
class Slot:
    id: str
    size: Size
    cards: tuple[int, ...]
    executor: Executor | None = None  # None while idle
    jobs: dict[str, "Job"] = field(default_factory=dict)


@dataclass(slots=True, eq=False)
class Job:
    """A stage, from its arrival until Redis has its last report."""

    stage: Stage
    open: dict[str, int | None]  # tasks with nothing to report yet, and their call numbers
    slot: Slot | None = None
    is_confirmed: bool = False
    is_issued: bool = False  # its calls went to the executor
    is_orphan: bool = False
    is_closed: bool = False
    needs_check: bool = False
    cancelled: set[str] = field(default_factory=set)
    unsent: Report | None = None

    @property
    def executor(self) -> Executor | None:
        return self.slot.executor if self.slot else None

    @property
    def lanes(self) -> int:
        bundle = self.stage.bundle
        return 1 if bundle.alone else bundle.options.concurrency

    @property
    def report(self) -> Report:
        if self.unsent is None:
            self.unsent = Report(Reported(self.stage.id), self.stage.bundle)
        return self.unsent

    def hand_back(self, ids: list[str]) -> None:
        for task_id in ids:
            del self.open[task_id]
        if ids:
            self.report.event.returned += ids
