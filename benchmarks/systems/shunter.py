"""Shunter with its defaults. Unlike the peers here, it stores each task's state and result."""

import asyncio
import json
import subprocess
from typing import Any

from benchmarks import sizes, tally
from benchmarks.systems import SLEEP_S, SLEEPERS, System, Work, python_module, redis_url
from benchmarks.waiting import until
from shunter import App

app = App(url=redis_url(), namespace="default")


@app.task
def noop(number: int) -> None:
    tally.record(number)


@app.task(concurrency=SLEEPERS // 2)
async def sleeper(number: int) -> None:
    await asyncio.sleep(SLEEP_S)
    tally.record(number)


burn = app.task(tally.burn)
NAMED = [app.task(name=f"noop{n}")(tally.record) for n in range(20)]
SIZED = {
    kind: app.task(name=kind.name, cpu=0.1, memory=f"{kind.mib}Mi")(sizes.run)
    for kind in (sizes.HEAVY, sizes.LIGHT)
}


def command(arguments: str) -> list[str]:
    return python_module(f"shunter_console {arguments} --url {redis_url()} --namespace default")


def status() -> dict[str, Any]:
    return json.loads(subprocess.check_output(command("status --json")))


def _prepare() -> None:
    subprocess.run(command(f"register {__name__}"), check=True, stdout=subprocess.DEVNULL)
    until(lambda: status()["leader"], "a scheduler to lead")


def _send_sized(numbers: range) -> None:
    for number in numbers:
        SIZED[sizes.kind_of(number)].submit(number)


WORKER = command(f"worker {__name__} --cpu 2")

SYSTEM = System(
    workers=[WORKER],
    services=[command("scheduler")],
    prepare=_prepare,
    has_queued=lambda count: status()["tasks"]["waiting"] >= count,
    submit=noop.submit,
    submit_in_bulk=noop.map,
    submit_async=noop.submit_async,
    bulk_count=120_000,
    single_count=10_000,
    sleepers=Work([WORKER], sleeper.map),
    sized=[Work([[*WORKER, "--memory", f"{sizes.BUDGET_MIB}Mi"]], _send_sized)],
)
