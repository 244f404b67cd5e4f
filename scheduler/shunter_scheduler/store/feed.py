"""Reads the submit and events streams, a bounded cycle's worth at a time.

There is no saved cursor, which a failover could leave ahead of a stream's ids. Each commit trims
what its cycle consumed, so a new leader reads from the start.
"""

import logging
import selectors
import time
from collections import deque
from dataclasses import dataclass, field

from shunter_protocol import codec
from shunter_protocol.errors import InvalidInput, Unavailable
from shunter_protocol.messages import Cancelled, Reported, Submitted, ToScheduler
from shunter_protocol.redis.address import TIMEOUT_S
from shunter_protocol.redis.link import Link
from shunter_scheduler.store.intake import Plain, read_plain
from shunter_scheduler.store.pace import Pace

log = logging.getLogger(__name__)
BLOCK_MS = 2000
ENTRIES_PER_READ = 256
TASKS_PER_CYCLE = 2000  # from each stream
BYTES_PER_CYCLE = 4 * 1024**2


@dataclass(slots=True)
class Arrivals:
    events: list[ToScheduler] = field(default_factory=list)
    plain: list[Plain] = field(default_factory=list)
    consumed: dict[str, bytes] = field(default_factory=dict)


class Feed:
    def __init__(self, link: Link, payload_limit: int) -> None:
        self._link = link
        self._payload_limit = payload_limit
        self._read_to = {"events": b"0", "submit": b"0"}
        self._unread: dict[str, deque[tuple[bytes, list[bytes]]]] = {
            stream: deque() for stream in self._read_to
        }
        self._blocked_at: float | None = None
        self._pace = Pace()
        self._arrival = selectors.PollSelector()
        self._arrival.register(link.fileno(), selectors.EVENT_READ)

    def take(self, wait_s: float) -> Arrivals:
        # Redis rounds BLOCK up to its 100 ms tick, so the read stays open and the wait is ours.
        drained = [stream for stream, entries in self._unread.items() if not entries]
        if len(drained) == len(self._unread):
            self._wait(wait_s)
        elif drained:
            self._ask(drained)
            self._receive()
        arrivals = Arrivals()
        self._pace.note_cycle(len(self._unread["submit"]), time.monotonic())
        for stream in self._unread:
            self._consume(stream, arrivals)
        return arrivals

    def _wait(self, wait_s: float) -> None:
        """Confirmations change no decision, so they wait for the next cycle and start none."""
        deadline = time.monotonic() + wait_s
        if pause_s := min(wait_s, self._pace.pause_s(time.monotonic())):
            time.sleep(pause_s)
        while not self._receive_within(max(0, deadline - time.monotonic())):
            if time.monotonic() >= deadline:
                return

    def _receive_within(self, wait_s: float) -> bool:
        if self._blocked_at is None:
            self._ask(list(self._unread), "BLOCK", BLOCK_MS)
            self._blocked_at = time.monotonic()
        if self._arrival.select(wait_s):
            self._blocked_at = None
            return self._receive()
        if time.monotonic() - self._blocked_at > BLOCK_MS / 1000 + TIMEOUT_S:
            raise Unavailable(f"can't reach Redis at {self._link.address}: a read got no answer")
        return False

    def _ask(self, streams: list[str], *block: str | int) -> None:
        keys = [self._link.keys.prefix + stream for stream in streams]
        cursors = [self._read_to[stream] for stream in streams]
        self._link.send(("XREAD", "COUNT", ENTRIES_PER_READ, *block, "STREAMS", *keys, *cursors))

    def _receive(self) -> bool:
        """True if anything but confirmations came."""
        has_news = False
        for key, entries in self._link.read() or ():
            stream = key.rpartition(b":")[2].decode()
            self._unread[stream].extend(entries)
            self._read_to[stream] = entries[-1][0]
            has_news |= stream == "submit" or any(e[1][1] != b"confirmed" for e in entries)
        return has_news

    def _consume(self, stream: str, arrivals: Arrivals) -> None:
        unread, tasks, size = self._unread[stream], 0, 0
        while unread and tasks < TASKS_PER_CYCLE and size < BYTES_PER_CYCLE:
            entry_id, fields = unread.popleft()
            arrivals.consumed[stream] = entry_id
            size += sum(map(len, fields))
            if stream == "submit" and b"type" not in fields[::2]:
                arrivals.plain.append(read_plain(entry_id.decode(), fields, self._payload_limit))
                continue
            try:
                event = codec.from_entry(
                    fields, Submitted | Cancelled if stream == "submit" else ToScheduler
                )
            except InvalidInput as error:
                log.warning("entry %s of %s is rejected: %s", entry_id.decode(), stream, error)
                arrivals.plain.append(Plain(entry_id.decode(), fields, cause=str(error)))
                continue
            arrivals.events.append(event)
            if isinstance(event, Submitted):
                tasks += len(event.bundle.ids)
            elif isinstance(event, Reported):
                tasks += len(event.failed) + len(event.returned) + len(event.dropped)
