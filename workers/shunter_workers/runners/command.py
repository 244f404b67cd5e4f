"""The task behind `shunter run`: an argument list, with no shell."""

import os
import selectors
import subprocess
from typing import Any

from shunter._context import context
from shunter_workers.reaping import describe_exit

KEPT_OUTPUT_BYTES = 64 * 1024  # the end of each stream
POLL_S = 0.05


class CommandFailed(Exception):
    def __init__(self, program: str, outcome: dict[str, Any]) -> None:
        super().__init__(f"{program} {describe_exit(outcome['exit_code'])}")
        self.outcome = outcome


def run_command(program: str, *arguments: str) -> dict[str, Any]:
    with subprocess.Popen(
        [program, *arguments],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    ) as process:
        stdout, stderr, truncated = _follow(process)
    outcome = {
        "exit_code": process.returncode,
        "stdout": stdout.decode(errors="replace"),
        "stderr": stderr.decode(errors="replace"),
        "truncated": truncated,
    }
    if process.returncode:
        raise CommandFailed(program, outcome)
    return outcome


def _follow(process: subprocess.Popen[bytes]) -> tuple[bytearray, bytearray, bool]:
    assert process.stdout and process.stderr
    stdout, stderr = bytearray(), bytearray()
    truncated = is_told_to_stop = False
    last_rounds = 32  # a process that it left behind may keep the pipes open, and write for ever
    with selectors.DefaultSelector() as selector:
        selector.register(process.stdout, selectors.EVENT_READ, stdout)
        selector.register(process.stderr, selectors.EVENT_READ, stderr)
        while last_rounds:
            has_exited = process.poll() is not None
            last_rounds -= has_exited
            if context().stopping and not is_told_to_stop:
                is_told_to_stop = True
                process.terminate()
            ready = selector.select(0 if has_exited else POLL_S if selector.get_map() else 0.005)
            if has_exited and not ready:
                break
            for key, _ in ready:
                if not (data := os.read(key.fd, KEPT_OUTPUT_BYTES)):
                    selector.unregister(key.fileobj)
                key.data.extend(data)
                truncated |= len(key.data) > KEPT_OUTPUT_BYTES
                del key.data[:-KEPT_OUTPUT_BYTES]
    return stdout, stderr, truncated
