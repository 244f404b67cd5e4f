"""The table of medians."""

import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from matplotlib.figure import Figure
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
    "asyncio": Line("1,000 asyncio submitters, tasks/s", 0, True),
    "latency": Line("idle submit to start, median ms", 2, False),
    "latency_p99": Line("idle submit to start, p99 ms", 2, False),
    "sleepers": Line("5,000 sleeps of 100 ms, s", 2, False),
    "sized": Line("heavy and light tasks, makespan s", 2, False),
    "bytes": Line("bytes per waiting task, submit", 0, False),
    "bytes_in_bulk": Line("bytes per waiting task, map", 0, False),
    "mixed": Line("drain 300 mixed queues, tasks/s", 0, True),
    "crossed": Line("drain 6,000 mixed queues, tasks/s", 0, True),
    "cpu_bound": Line("10 ms of CPU, % of a process pool", 1, True),
    "names": Line("20 names in turn, executors started", 0, False),
}
CEILING = "bare"  # not a task queue, so no peer
DRAWN = ("drain", "map", "submit", "asyncio", "latency", "sleepers")


def table(samples: Samples) -> Table:
    result = Table("", box=box.MARKDOWN)
    for heading in (*samples, "shunter / best peer"):
        result.add_column(heading, justify="right")
    for figure, line in LINES.items():
        if medians := _medians(samples, figure):
            cells = [f"{medians[s]:,.{line.decimals}f}" if s in medians else "-" for s in samples]
            result.add_row(line.title, *cells, _ratio(medians, line))
    return result


def draw(samples: Samples, file: Path) -> None:
    chart = Figure(figsize=(11, 5), layout="constrained")
    for axes, figure in zip(chart.subplots(2, 3).flat, DRAWN, strict=True):
        line, medians = LINES[figure], _medians(samples, figure)
        systems = [system for system in medians if system != CEILING]
        colours = ["#2563eb" if system == "shunter" else "#9ca3af" for system in systems]
        bars = axes.barh(systems, [medians[system] for system in systems], color=colours)
        axes.bar_label(bars, fmt=f"{{:,.{line.decimals}f}}", padding=3)
        better = "more" if line.more_is_better else "less"
        axes.set_title(f"{line.title}\n{better} is better", loc="left", fontsize=9)
        axes.invert_yaxis()
        axes.margins(x=0.22)
        axes.set_xticks([])
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    chart.savefig(file)


def _medians(samples: Samples, figure: str) -> dict[str, float]:
    return {
        system: statistics.median(figures[figure])
        for system, figures in samples.items()
        if figure in figures
    }


def _ratio(medians: Mapping[str, float], line: Line) -> str:
    peers = [system for system in medians if system not in ("shunter", CEILING)]
    if not peers or "shunter" not in medians:
        return "-"
    best = (max if line.more_is_better else min)(peers, key=medians.__getitem__)
    return f"{medians['shunter'] / medians[best]:.2f}x {best}"
