"""Something of every kind that the dashboard shows, under names that look like markup."""

import time

from shunter import App, context

app = App()
MARKUP = "<img/src=x/onerror=alert(1)>"  # a valid name, since it has no spaces


@app.task(stop_grace="50ms")
def work(message: str = "working") -> None:
    context().progress(0.4, message)
    time.sleep(600)


@app.task
def add(a: int, b: int = 1) -> int:
    return a + b


@app.task
def echo(value):
    return value


@app.task
def fail_once(message: str) -> str:
    if context().attempt == 1:
        raise ValueError(message)
    return "mended"


@app.task(name=MARKUP, stop_grace="50ms")
def hostile(text: str, *, then: str) -> str:
    context().progress(0.5, text)
    if then == "raise":
        raise type(MARKUP, (Exception,), {})(text)
    time.sleep(600 if then == "stay" else 0)
    return text


@app.generator
def count(to: int):
    yield from map(add.call, range(to))


@app.service(stop_grace="50ms")
def watch() -> None:
    time.sleep(600)
