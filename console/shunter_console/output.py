"""Printing. Whatever users wrote stays text: no escape code or markup of theirs takes effect."""

import json
import logging
import re
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime

from shunter_protocol import payloads

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
WIDEST_CELL = 70


def printable(text: str) -> str:
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def say(text: str = "") -> None:
    print(printable(text), flush=True)


def say_json(value: object) -> None:
    print(json.dumps(json.loads(payloads.to_json(value)), indent=2))


def say_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    from rich.cells import cell_len

    table = [[_cell(value) for value in row] for row in (header, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*table, strict=True)]
    for row in table:
        padded = (
            text + " " * (width - cell_len(text)) for text, width in zip(row, widths, strict=True)
        )
        print("  ".join(padded).rstrip())


def _cell(value: object) -> str:
    text = " ".join(printable("" if value is None else str(value)).split())
    return text if len(text) <= WIDEST_CELL else f"{text[: WIDEST_CELL - 3]}..."


def local_time(ms: int | None) -> str:
    return datetime.fromtimestamp(ms / 1000, UTC).astimezone().strftime("%F %T") if ms else ""


def start_logging() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_PrintableFormatter("%(asctime)s %(levelname)-7s %(message)s", "%F %T"))
    logging.basicConfig(level=logging.INFO, handlers=[handler])


class _PrintableFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return printable(super().format(record))
