"""What both stores offer a leader."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

from shunter_protocol.errors import ShunterError
from shunter_scheduler.core.commands import Command, Read, Write
from shunter_scheduler.core.events import Recovered, Reply


class Deposed(ShunterError):
    """A commit was refused, so the core that made it is out of date."""


class Store(Protocol):
    def recover(self) -> Recovered: ...

    def commit(self, writes: Sequence[Write], consumed: Mapping[str, Any]) -> None:
        """`consumed` has the id of the last entry that the cycle took from each stream."""

    def read(self, read: Read) -> Reply: ...


def split(commands: list[Command]) -> tuple[list[Write], list[Read]]:
    writes: list[Write] = []
    reads: list[Read] = []
    for command in commands:
        if isinstance(command, Read):
            reads.append(command)
        else:
            writes.append(command)
    return writes, reads
