import asyncio
import itertools
import os
import signal
import time
from pathlib import Path

from shunter import App, context

app = App()
GATE = Path(os.environ.get("GATE", "/nonexistent"))


@app.task
def note(path: Path, text: str) -> None:
    with path.open("a") as file:
        file.write(f"{text}\n")


@app.task
def note_tick(path: Path) -> None:
    note(path, context().scheduled_at.isoformat())


@app.task(require={"zone": "nowhere"})
def stuck(number: int) -> None:
    pass


@app.generator
def count(path: Path, to: int):
    for number in range(to):
        yield note.call(path, str(number))


@app.generator(priority="low")
async def count_async(path: Path, to: int):
    for number in range(to):
        await asyncio.sleep(0)
        yield note.call(path, str(number))


@app.generator
def endless(path: Path):
    for number in itertools.count(context().checkpoint or 0):
        yield note.call(path, str(number)).checkpoint(number + 1)


@app.generator
def endless_stuck():
    for number in itertools.count():
        yield stuck.call(number)


@app.generator(backoff="10ms")
def crashes(path: Path, how: str):
    for number in range(context().checkpoint or 0, 100):
        if number == 30 * context().attempt:
            if how == "raise":
                raise ValueError("no more")
            os.kill(os.getpid(), signal.SIGKILL)
        yield note.call(path, str(number)).checkpoint(number + 1)


@app.generator(backoff="1h")
def broken():
    yield 42


@app.generator
def slow(path: Path):
    yield note.call(path, "first")
    while not context().stopping:
        time.sleep(0.01)


@app.generator(ready=GATE.exists)
def gated(path: Path):
    yield note.call(path, "through")


@app.generator(retries=0)
def chained(path: Path, to: int, first: str = ""):
    before = [first] if first else []
    for number in range(to):
        own = f"{context().task_id}-{number}"
        yield note.options(id=own, after=before).call(path, str(number))
        before = [own]


@app.setup
async def event_loop():
    return asyncio.get_running_loop()


async def is_on_that_loop():
    assert asyncio.get_running_loop() is event_loop.get()
    return True


@app.generator(uses=[event_loop], ready=is_on_that_loop, retries=0)
async def with_setup(path: Path):
    await is_on_that_loop()
    for number in range(20):
        yield note.call(path, str(number))
