import os
import time
from pathlib import Path

from shunter import App, context

app = App()


@app.task
def small(gate: str = "") -> str:
    """With a gate, it notes its start in that folder and runs until the gate is opened."""
    if gate:
        Path(gate, f"{context().task_id} {context().attempt}").touch()
        while not os.path.exists(f"{gate}.open"):
            time.sleep(0.02)
    return context().worker


@app.task(cpu=2, memory="3Gi")
def large(gate: str = "") -> str:
    return small(gate)


@app.task
def nap(seconds: float) -> None:
    time.sleep(seconds)


@app.task(gpu=1)
def cards(gate: str) -> str:
    small(gate)
    return os.environ["CUDA_VISIBLE_DEVICES"]


@app.service
def watch() -> None:
    while not context().stopping:
        time.sleep(0.05)
