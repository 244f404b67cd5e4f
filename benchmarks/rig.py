"""One system on a fresh server. One rig per process: an app takes its URL on import."""

import importlib
import os
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil
import redis

from benchmarks import tally
from benchmarks.systems import URL_VARIABLE, System
from benchmarks.waiting import until
from shunter._local.process import Process
from shunter._local.server import Server

SERVER_SETTINGS = ("appendonly no", "maxmemory-policy noeviction")
LOG_TAIL_CHARACTERS = 2000


class Rig:
    def __init__(self, system: System, server: Server, cleanup: ExitStack) -> None:
        self.system = system
        self.processes: list[Process] = []
        self._server = server
        self._cleanup = cleanup
        self._next_number = 0

    def start(self, commands: Sequence[Sequence[str]]) -> None:
        for command in commands:
            log = self._server.folder / f"process-{len(self.processes)}.log"
            process = Process(command, log, {**os.environ, **self.system.env})
            self._cleanup.callback(_kill_with_descendants, process)
            self.processes.append(process)

    def new_numbers(self, count: int) -> range:
        self._next_number += count
        return range(self._next_number - count, self._next_number)

    def wait_for(self, numbers: range) -> None:
        def finished() -> bool:
            if any(process.poll() is not None for process in self.processes):
                raise RuntimeError("a process of the system has ended")
            return tally.all_ran(numbers)

        until(finished, f"{len(numbers)} tasks to run")

    def redis_bytes(self) -> int:
        """Without the buffers of connections, which come and go."""
        with redis.Redis.from_url(self._server.url) as client:
            memory = client.info("memory")
        return memory["used_memory"] - memory["mem_clients_normal"]


@contextmanager
def rig_for(name: str) -> Iterator[Rig]:
    with ExitStack() as cleanup:
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="shunter-bench-")))
        server = cleanup.enter_context(Server(folder, settings=SERVER_SETTINGS))
        os.environ[URL_VARIABLE] = server.url
        tally.create(folder / "tally")
        rig = Rig(importlib.import_module(f"benchmarks.systems.{name}").SYSTEM, server, cleanup)
        try:
            rig.start(rig.system.services)
            rig.system.prepare()
            yield rig
        except Exception:
            for process in rig.processes:
                print(process.log_text()[-LOG_TAIL_CHARACTERS:], file=sys.stderr)
            raise


def _kill_with_descendants(process: Process) -> None:
    if process.poll() is None:
        descendants = psutil.Process(process.pid).children(recursive=True)
        process.kill()
        for descendant in descendants:
            with suppress(psutil.NoSuchProcess):
                descendant.kill()
