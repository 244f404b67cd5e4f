"""The demo's app."""

import time
import zlib
from dataclasses import dataclass
from pathlib import Path

from shunter import App, context

app = App()


@dataclass
class Compressed:
    worker: str
    data: bytes


@app.task(memory="64Mi", timeout="1m")
def compress(path: Path) -> Compressed:
    return Compressed(context().worker, zlib.compress(path.read_bytes(), 9))


@app.task(timeout="5m")
def wait_for(path: Path) -> str:
    """Stands for a long task: it lasts until the demo makes this file."""
    while not path.exists():
        time.sleep(0.01)
    return context().worker
