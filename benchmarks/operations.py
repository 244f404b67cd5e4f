"""The figures of docs/operations.md: `python -m benchmarks.operations`."""

import os
import statistics
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager

import redis

from benchmarks.waiting import until
from shunter import App
from shunter._local.cluster import LocalCluster
from shunter._local.readiness import wait_until_ready
from shunter._local.server import Server, free_port

app = App()
TASKS_BY_PAYLOAD_BYTES = {16: 10_000, 1000: 10_000, 100_000: 300}
QUEUES, TASKS_PER_QUEUE, SCRAPES = 1000, 100, 9
SETTLE_S = 1


@app.task
def echo(payload: bytes) -> bytes:
    return payload


@contextmanager
def cluster() -> Iterator[tuple[LocalCluster, redis.Redis, str]]:
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="shunter-bench-"))
        server = stack.enter_context(Server(folder))
        local = stack.enter_context(LocalCluster(server.url, log_folder=folder))
        where = f"127.0.0.1:{free_port()}"
        local.start_scheduler("--http", where)
        wait_until_ready(local)
        stack.enter_context(closing(app))._redirect(server.url, local.namespace)
        client = stack.enter_context(redis.Redis.from_url(server.url))
        yield local, client, f"http://{where}/metrics"


def used_bytes(client: redis.Redis) -> int:
    """Of the data alone, without connections' buffers and the server's own statistics."""
    time.sleep(SETTLE_S)
    keys = list(client.scan_iter(count=10_000))
    with client.pipeline(transaction=False) as pipeline:
        for key in keys:
            pipeline.memory_usage(key, samples=0)
        return sum(filter(None, pipeline.execute()))


def bytes_per_task(payload_bytes: int, tasks: int) -> tuple[float, float]:
    """While it waits, and once it has succeeded with a result as large as its argument."""
    with cluster() as (local, client, _):
        handles = echo.map(os.urandom(payload_bytes) for _ in range(tasks))
        waiting = used_bytes(client)
        local.start_worker(__spec__.name, "--cpu", "1")
        handles.results(timeout=120)
        return waiting / tasks, used_bytes(client) / tasks


def scrape_ms() -> float:
    with cluster() as (_, client, url):
        for number in range(QUEUES):
            echo.options(memory=f"{number + 1}Mi").map([b""] * TASKS_PER_QUEUE)
        until(lambda: client.hlen("shunter:{default}:demand") == QUEUES, "the queues")
        seconds = []
        for _ in range(SCRAPES):
            began = time.perf_counter()
            with urllib.request.urlopen(url) as response:
                response.read()
            seconds.append(time.perf_counter() - began)
        return statistics.median(seconds) * 1000


if __name__ == "__main__":
    for payload_bytes, tasks in TASKS_BY_PAYLOAD_BYTES.items():
        waiting, succeeded = bytes_per_task(payload_bytes, tasks)
        print(f"{payload_bytes:,} B: {waiting:,.0f} B waiting, {succeeded:,.0f} B succeeded")
    print(f"a scrape, {QUEUES * TASKS_PER_QUEUE:,} tasks, {QUEUES:,} shapes: {scrape_ms():.0f} ms")
