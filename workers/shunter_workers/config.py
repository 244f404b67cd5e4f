"""How one worker is set up."""

from dataclasses import dataclass, field

from shunter_protocol.messages import Registered
from shunter_protocol.names import COMMAND_TASK, random_id
from shunter_protocol.redis.address import Address
from shunter_protocol.shape import WorkerInfo
from shunter_workers.capacity import Card


@dataclass(frozen=True)
class WorkerConfig:
    address: Address
    app: str | None
    name: str
    cpu_milli: int
    memory_bytes: int
    cards: list[Card] = field(default_factory=list)
    resources: dict[str, int] = field(default_factory=dict)
    labels: dict[str, str] = field(default_factory=dict)
    dedicated: dict[str, str] = field(default_factory=dict)
    allow_commands: bool = False
    drain_grace_ms: int = 0
    recycle_after: int = 0

    def incarnation(self, catalog: Registered) -> WorkerInfo:
        names = [each.name for each in catalog.definitions] + [COMMAND_TASK] * self.allow_commands
        return WorkerInfo(
            random_id(),
            self.name,
            self.cpu_milli,
            self.memory_bytes,
            tuple(card.memory_bytes for card in self.cards),
            self.resources,
            self.labels | self.dedicated | {"worker": self.name},
            self.dedicated,
            frozenset(names),
        )
