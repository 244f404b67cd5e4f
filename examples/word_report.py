"""A pipeline on real files: count the words of each, merge the counts, and write a report.

    shunter dev examples/word_report.py
    python examples/word_report.py docs report.txt

The workers must see the same files as the producer.
"""

import argparse
import re
from collections import Counter
from pathlib import Path

from shunter import App

app = App()
SUFFIXES = {".md", ".py", ".rst", ".txt"}
FAN_IN = 20
REPORTED_WORDS = 100


@app.task(cpu=1, memory="256Mi", retries=1)
def count_words(path: Path) -> dict[str, int]:
    with path.open(encoding="utf-8", errors="replace") as file:
        return Counter(word for line in file for word in re.findall(r"[^\W\d_]+", line.lower()))


@app.task(cpu=1, memory="512Mi")
def merge(parts: list[dict[str, int]]) -> dict[str, int]:
    total: Counter[str] = Counter()
    for part in parts:
        total.update(part)
    return total


@app.task(cpu=0.25)
def count_folder(folder: Path) -> dict[str, int]:
    """Only a worker can tell how wide the pipeline is, so this task builds it."""
    paths = sorted(path for path in folder.rglob("*") if path.suffix in SUFFIXES and path.is_file())
    parts = [handle.ref() for handle in count_words.map(paths)]
    while len(parts) > FAN_IN:  # so that no step holds every file's counts
        groups = [parts[start : start + FAN_IN] for start in range(0, len(parts), FAN_IN)]
        parts = [handle.ref() for handle in merge.map(groups)]
    return merge.submit(parts).ref()


@app.task(cpu=0.25)
def write_report(counts: dict[str, int], report: Path) -> str:
    lines = [f"{count:8,} {word}\n" for word, count in Counter(counts).most_common(REPORTED_WORDS)]
    report.write_text("".join(lines), encoding="utf-8")
    return f"{sum(counts.values()):,} words, {len(counts):,} different: see {report}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Report a folder's most frequent words.")
    parser.add_argument("folder", type=Path)
    parser.add_argument("report", type=Path)
    arguments = parser.parse_args()
    if not arguments.folder.is_dir():
        parser.error(f"{arguments.folder} is not a folder")
    counts = count_folder.submit(arguments.folder.resolve())
    done = write_report.submit(counts.ref(), arguments.report.resolve())
    print(f"follow it with: shunter tasks show {done.id} --tree", flush=True)
    print(done.result())
