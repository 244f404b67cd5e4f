"""Services that write down each start."""

import os
import time
from pathlib import Path

from shunter import App, context

app = App()


@app.service(backoff="50ms")
def watch(log: Path, fails: int = 0) -> None:
    with log.open("a") as lines:
        lines.write(f"{context().worker} {os.getpid()} {time.time()}\n")
    if len(log.read_text().splitlines()) <= fails:
        raise ValueError("the camera is off")
    while not context().stopping:
        time.sleep(0.02)


@app.task
def filler(_: int) -> None:
    time.sleep(600)
