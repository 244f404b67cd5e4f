"""Tasks that log and print."""

import asyncio
import logging
import sys

from shunter import App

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


_both = asyncio.Barrier(2)
