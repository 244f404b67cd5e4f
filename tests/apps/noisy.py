"""Tasks that log and print."""

import asyncio
import logging
import sys
import time

from shunter import App, context

app = App()
log = logging.getLogger("shop")


@app.task
def talk(text: str) -> None:
    log.info("logged %s", text)
    log.debug("too quiet")
    print("printed", text)
    print("complained", text, file=sys.stderr)
    sys.stdout.buffer.write(b"bytes \xff\n")
    print("unfinished", end="")


@app.task(concurrency=2)
async def interleave(word: str) -> None:
    print(word, end=" ")
    await _both.wait()
    print(word)


@app.service(backup=True)
def listen() -> None:
    print("listening")
    while not context().stopping:
        time.sleep(0.02)


_both = asyncio.Barrier(2)
