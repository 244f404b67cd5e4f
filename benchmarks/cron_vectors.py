"""Compares next-run times with test vectors from Cronos (github.com/HangfireIO/Cronos, MIT)."""

import argparse
import csv
import sys
from collections import Counter
from datetime import UTC, datetime, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

from shunter_protocol.cron import check_cron, next_fire_ms
from shunter_protocol.errors import InvalidInput

EPOCH = datetime.fromtimestamp(0, UTC)


def ms(instant: str) -> int:
    return (datetime.fromisoformat(instant) - EPOCH) // timedelta(milliseconds=1)


def clocks_change_at(at_ms: int, zone: str) -> bool:
    before, after = (datetime.fromtimestamp(at_ms // 1000 - n, ZoneInfo(zone)) for n in (1, 0))
    return before.utcoffset() != after.utcoffset()


def verdict(row: dict[str, str]) -> str:
    """Cronos wants both the day of the month and the weekday, where either is enough here."""
    fields = row["expr"].split()
    has_both_days = len(fields) >= 5 and not {fields[-3][0], fields[-1][0]} & {"*", "?"}
    try:
        expression = check_cron("cron", row["expr"])
    except InvalidInput:
        return "other syntax" if row["next"] else "never fires, and is refused"
    zone, start, expected = row["tz"], ms(row["from"]), ms(row["next"]) if row["next"] else None
    found = next_fire_ms(expression, zone, start - (row["inclusive"] == "true"))
    if found == expected:
        return "agrees"
    # Cronos moves a skipped time to this instant too, but its inclusive search leaves that out.
    is_moved_here = found == start and clocks_change_at(start, zone)
    if is_moved_here and next_fire_ms(expression, zone, start) == expected:
        return "agrees after the instant of a clock change"
    return "gives both days" if has_both_days else "DIFFERS"


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.cron_vectors", description=__doc__)
    parser.add_argument("file", type=Path, help="CSV with expr, tz, from, inclusive and next")
    with parser.parse_args().file.open(newline="") as file:
        verdicts = [(verdict(row), row) for row in csv.DictReader(file)]
    for found, row in verdicts:
        if found == "DIFFERS":
            print(f"{found}: {row['expr']} in {row['tz']} from {row['from']}, {row['next']}")
    counts = Counter(found for found, _ in verdicts)
    print(", ".join(f"{count} {found}" for found, count in counts.most_common()))
    return bool(counts["DIFFERS"])


if __name__ == "__main__":
    sys.exit(main())
