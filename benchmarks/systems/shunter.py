"""Shunter with its defaults. Unlike the peers here, it stores each task's state and result."""

import json
import subprocess
from typing import Any

from benchmarks import tally
from benchmarks.systems import System, python_module, redis_url
from benchmarks.waiting import until
from shunter import App

app = App(url=redis_url(), namespace="default")


@app.task
def noop(number: int) -> None:
    tally.record(number)


def _command(arguments: str) -> list[str]:
    return python_module(f"shunter_console {arguments} --url {redis_url()} --namespace default")


def _status() -> dict[str, Any]:
    return json.loads(subprocess.check_output(_command("status --json")))


def _prepare() -> None:
    subprocess.run(_command(f"register {__name__}"), check=True)
    until(lambda: _status()["leader"], "a scheduler to lead")


SYSTEM = System(
    workers=[_command(f"worker {__name__} --cpu 2")],
    services=[_command("scheduler")],
    prepare=_prepare,
    has_queued=lambda count: _status()["tasks"]["waiting"] >= count,
    submit=noop.submit,
    submit_in_bulk=noop.map,
    bulk_count=60_000,
    single_count=6_000,
)
