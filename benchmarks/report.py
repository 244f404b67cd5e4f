"""The table of medians."""

import statistics
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from rich import box
from rich.table import Table

Samples = Mapping[str, Mapping[str, Sequence[float]]]  # by system, then by figure


class Line(NamedTuple):
    title: str
    decimals: int
    more_is_better: bool


LINES = {
    "drain": Line("drain a backlog, tasks/s", 0, True),
    "map": Line("map end to end, tasks/s", 0, True),
    "submit": Line("one submit per task, tasks/s", 0, True),
    "latency": Line("idle submit to start, median ms", 2, False),
    "latency_p99": Line("idle submit to start, p99 ms", 2, False),
    "bytes": Line("bytes per waiting task, submit", 0, False),
    "bytes_in_bulk": Line("bytes per waiting task, map", 0, False),
}


def table(samples: Samples) -> Table:
    result = Table("", box=box.MARKDOWN)
    for heading in (*samples, "shunter / best peer"):
        result.add_column(heading, justify="right")
    for figure, line in LINES.items():
        medians = {
            system: statistics.median(figures[figure])
            for system, figures in samples.items()
            if figure in figures
        }
        if medians:
            cells = [f"{medians[s]:,.{line.decimals}f}" if s in medians else "-" for s in samples]
            result.add_row(line.title, *cells, _ratio(medians, line))
    return result


def _ratio(medians: Mapping[str, float], line: Line) -> str:
    peers = [system for system in medians if system != "shunter"]
    if not peers or "shunter" not in medians:
        return "-"
    best = (max if line.more_is_better else min)(peers, key=medians.__getitem__)
    return f"{medians['shunter'] / medians[best]:.2f}x {best}"
