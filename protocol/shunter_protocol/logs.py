"""Log lines, readable or JSON. Whatever users wrote stays text in both."""

import json
import logging
import os
import re
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from typing import TextIO

from shunter_protocol.option_kinds import one_of

FORMAT_VARIABLE, LEVEL_VARIABLE = "SHUNTER_LOG_FORMAT", "SHUNTER_LOG_LEVEL"
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")

Fields = Callable[[], Mapping[str, object]]  # about whoever is logging


def printable(text: str) -> str:
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def start_logging(
    log_format: str | None = None,
    level: str | None = None,
    fields: Fields = dict,
    stream: TextIO | None = None,
) -> None:
    """Unless logging is already set up. Subprocesses inherit the format and the level."""
    log_format = log_format or os.environ.get(FORMAT_VARIABLE) or "text"
    level = level or os.environ.get(LEVEL_VARIABLE) or "info"
    os.environ[FORMAT_VARIABLE] = one_of("text", "json")("--log-format", log_format.lower())
    levels = one_of("debug", "info", "warning", "error")
    os.environ[LEVEL_VARIABLE] = levels("--log-level", level.lower())
    handler = logging.StreamHandler(stream)
    handler.setFormatter(Formatter(fields))
    logging.basicConfig(level=level.upper(), handlers=[handler])


class Formatter(logging.Formatter):
    def __init__(self, fields: Fields) -> None:
        super().__init__()
        self._fields = fields
        self._is_json = os.environ.get(FORMAT_VARIABLE) == "json"

    def format(self, record: logging.LogRecord) -> str:
        message = super().format(record)
        return self.line(record.created, record.levelname, record.name, message, self._fields())

    def line(
        self, at: float, level: str, logger: str, message: str, fields: Mapping[str, object]
    ) -> str:
        if self._is_json:
            time = datetime.fromtimestamp(at, UTC).isoformat(timespec="milliseconds")
            own = {"time": time, "level": level.lower(), "logger": logger, "message": message}
            return json.dumps({**own, **fields})
        task = f"[{fields['task_id']}] " if "task_id" in fields else ""
        head = f"{datetime.fromtimestamp(at):%F %T} {level:<7} {task}"
        # A task's id is on each of its lines, and no text can pass for a line of its own.
        return head + printable(message).replace("\n", f"\n{head}" if task else "\n  ")
