"""Three cameras, each watched from within 10 ms, and one spare worker's room for them all.

Run `python examples/cameras.py`. It starts a private cluster, and kills a worker.
"""

import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from shunter import App, context
from shunter.testing import cluster

app = App()

WORKERS = ["edge-1", "edge-2", "edge-3", "hub"]
DELAYS = """\
from,edge-1,edge-2,edge-3,hub
gate,1,14,19,7
yard,15,2,12,6
dock,22,13,1,8
"""


@app.service(memory="256Mi", within="10ms", backup=True)
def watch(report: Path) -> None:
    while not context().stopping:
        # A real one would read frames here.
        report.write_text(f"{context().worker} {os.getpid()}")
        time.sleep(0.1)


def wait_for(report: Path, other_than: str = "") -> tuple[str, int]:
    for _ in range(1200):
        worker, _, pid = report.read_text().partition(" ") if report.exists() else ("", "", "")
        if pid and worker != other_than:
            return worker, int(pid)
        time.sleep(0.05)
    sys.exit(f"{report.name} is not being watched")


def main() -> None:
    flags = [["--name", name, "--cpu", "1", "--memory", "1Gi"] for name in WORKERS]
    with tempfile.TemporaryDirectory() as name, cluster(app, __file__, flags) as url:
        folder = Path(name)

        def shunter(*arguments: str) -> None:
            print("\n$ shunter", *arguments, flush=True)
            command = [sys.executable, "-m", "shunter_console", *arguments, "--url", url]
            subprocess.run([*command, "--namespace", "default"], cwd=folder, check=True)

        (folder / "delays.csv").write_text(DELAYS)
        shunter("delays", "load", "delays.csv")
        for camera in ("gate", "yard", "dock"):
            watch.options(id=f"watch-{camera}", near=camera).start(folder / camera)
            host, pid = wait_for(folder / camera)
        shunter("services", "list")

        print(f"\nkilling {host}, which watches the dock")
        executor = psutil.Process(pid)
        supervisor = next(each for each in executor.parents() if host in each.cmdline())
        supervisor.send_signal(signal.SIGKILL)
        print(f"the dock is now watched from {wait_for(folder / 'dock', other_than=host)[0]}")
        shunter("services", "list")


if __name__ == "__main__":
    main()
