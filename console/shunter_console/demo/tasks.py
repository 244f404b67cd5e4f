"""The demo's app."""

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
