"""One task for each type, which says what it received and returns it."""

import enum
from collections import deque
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from ipaddress import IPv4Address
from pathlib import Path
from typing import Literal, NamedTuple, NotRequired, SupportsInt, TypedDict
from uuid import UUID

import pydantic

from shunter import App

app = App()
NOON = datetime(2030, 1, 31, 12, 0, 0, 123456, UTC)


class Colour(enum.Enum):
    RED = "red"


class Level(enum.IntEnum):
    HIGH = 3


@dataclass(frozen=True)
class Point:
    x: int
    seen: datetime


class Order(pydantic.BaseModel, strict=True, extra="forbid"):
    order_id: UUID = pydantic.Field(alias="orderId")
    price: Decimal
    stops: list[Point]
    parent: "Order | None" = None

    @pydantic.computed_field
    def total(self) -> Decimal:
        return self.price * 2


class Span(NamedTuple):
    start: date
    days: int


class Row(TypedDict):
    path: Path
    seen: datetime
    note: NotRequired[str]


class Foreign:
    pass


ORDER = Order(orderId=UUID(int=1), price=Decimal("1.10"), stops=[Point(1, NOON)])
SAMPLES = {
    "none": (None, None),
    "bool": (bool, True),
    "int": (int, -(2**63)),
    "big_int": (int, -(10**40)),
    "float": (float, float("inf")),
    "text": (str, "é\x00🚂"),
    "bytes": (bytes, bytes(range(256))),
    "large_bytes": (bytes, b"\xff" * 100_000),
    "datetime": (datetime, NOON),
    "naive_datetime": (datetime, datetime(2030, 1, 31)),
    "offset_datetime": (datetime, NOON.astimezone(timezone(timedelta(hours=5, minutes=30)))),
    "date": (date, date(1, 1, 1)),
    "time": (time, time(23, 59, 59, 1)),
    "timedelta": (timedelta, timedelta(days=-400, microseconds=1)),
    "uuid": (UUID, UUID(int=7)),
    "path": (Path, Path("/a b/é")),
    "undecodable_path": (Path, Path("caf\udce9")),
    "undecodable_paths": (list[Path], [Path("caf\udce9")]),
    "decimal": (Decimal, Decimal("0.10000000000000000000000000000001")),
    "address": (IPv4Address, IPv4Address("192.0.2.1")),
    "enum": (Colour, Colour.RED),
    "int_enum": (Level, Level.HIGH),
    "literal": (Literal["a", "b"], "b"),
    "optional": (datetime | None, NOON),
    "set": (set[UUID], {UUID(int=1)}),
    "nested_set": (set[frozenset[int]], {frozenset([1])}),
    "deque": (deque[int], deque([1])),
    "tuple": (tuple[int, date], (1, date(2030, 1, 1))),
    "named_tuple": (Span, Span(date(2030, 1, 1), 2)),
    "int_keys": (dict[int, str], {1: "a"}),
    "tuple_keys": (dict[tuple[int, int], Colour], {(1, 2): Colour.RED}),
    "uuid_keys": (dict[UUID, set[int]], {UUID(int=1): {2}}),
    "dataclass": (Point, Point(1, NOON)),
    "typed_dict": (Row, {"path": Path("a"), "seen": NOON}),
    "typed_dicts": (list[Row] | None, [{"path": Path("a"), "seen": NOON, "note": "b"}]),
    "protocol": (SupportsInt, 1),
    "model": (Order, ORDER.model_copy(update={"parent": ORDER})),
    "quoted": ("list[Point]", [Point(1, NOON)]),
    "beside_a_foreign_class": (list[Point | Foreign], [Point(1, NOON)]),
}


def _declare(name, kind, expected):
    def check(value):
        assert (value, type(value)) == (expected, type(expected)), repr(value)
        return value

    check.__annotations__ = {"value": kind, "return": kind}
    return app.task(name=name)(check)


TASKS = {name: _declare(name, *sample) for name, sample in SAMPLES.items()}


@app.task
def variadic(first: date, /, *rest: UUID, last: Path, **others: Decimal) -> list[str]:
    return [type(each).__name__ for each in (first, *rest, last, *others.values())]


@app.task
def mislabelled() -> int:
    return "many"
