"""A worker's connections to Redis. They are made together, and given up together."""

import logging
import time
from contextlib import ExitStack

from shunter_protocol import codec
from shunter_protocol.errors import InvalidInput, ShunterError, Unavailable
from shunter_protocol.messages import Registered, ToWorker
from shunter_protocol.redis import exchange as wire
from shunter_protocol.redis.address import TIMEOUT_S, Address
from shunter_protocol.redis.link import Link, after
from shunter_protocol.redis.writes import publish_catalog
from shunter_protocol.requests import Answer, Exchange
from shunter_protocol.shape import WorkerInfo
from shunter_protocol.timers import NEVER
from shunter_workers.vitals import Vitals

log = logging.getLogger(__name__)
BLOCK_MS = 2000
TIMEOUT_MS = int(TIMEOUT_S * 1000)
NAME_POLL_S = 0.2


class Session:
    def __init__(self, address: Address, worker: str, vitals: Vitals) -> None:
        self._vitals = vitals
        self._worker = worker
        self._read_to = self._trimmed_to = b"0"
        self._sent: Exchange | None = None
        self._inbox_due = self._answer_due = NEVER
        with ExitStack() as opened:
            # The leader counts this channel's listeners, and so learns at once of a killed worker.
            self.presence = opened.enter_context(Link(address))
            self.presence.call("SSUBSCRIBE", address.keys.presence_channel(worker))
            self.calls = opened.enter_context(Link(address))
            self.inbox = opened.enter_context(Link(address))
            opened.pop_all()

    def join(self, info: WorkerInfo, catalog: Registered) -> None:
        """Waits while a dead worker has the name, and raises if a live one has."""
        first_seen = holder = wire.join(self.calls, info)
        if holder:
            log.info("waiting for the earlier worker named %s to be found dead", info.name)
        while holder:
            if first_seen and holder[0] == first_seen[0] and holder[1] != first_seen[1]:
                raise ShunterError(
                    f"a live worker is already named {info.name}: give this one another --name"
                )
            if not first_seen or holder[0] != first_seen[0]:
                first_seen = holder
            time.sleep(NAME_POLL_S)
            holder = wire.join(self.calls, info)
        publish_catalog(self.calls, catalog, force=False)

    @property
    def due_at(self) -> int:
        """When silence means that a connection is dead."""
        return min(self._inbox_due, self._answer_due)

    def listen(self, now: int) -> None:
        if self._inbox_due == NEVER:
            inbox = self.inbox.keys.inbox(self._worker)
            self.inbox.send(("XREAD", "BLOCK", BLOCK_MS, "STREAMS", inbox, self._read_to))
            self._inbox_due = now + BLOCK_MS + TIMEOUT_MS

    def read_inbox(self) -> list[ToWorker]:
        reply, self._inbox_due = self.inbox.read(), NEVER
        messages = []
        for self._read_to, fields in reply[0][1] if reply else ():
            try:
                messages.append(codec.from_entry(fields, ToWorker))
            except InvalidInput as error:
                log.warning("an entry in this worker's inbox is ignored: %s", error)
        return messages

    def send(self, exchange: Exchange, now: int) -> None:
        read_to = after(self._read_to) if self._read_to != self._trimmed_to else ""
        wire.send(self.calls, self._worker, exchange, read_to)
        self._sent, self._trimmed_to = exchange, self._read_to
        self._answer_due = now + TIMEOUT_MS

    def read_answer(self) -> Answer:
        sent, self._sent, self._answer_due = self._sent, None, NEVER
        if sent is None:
            self.fail("the connection was closed")
        assert sent is not None
        answer = wire.receive(self.calls, sent)
        self._vitals.answered(sent, answer.known)
        return answer

    def fail(self, cause: str) -> None:
        raise Unavailable(f"can't reach Redis at {self.calls.address}: {cause}")

    def close(self, *, stay_present: bool = False) -> None:
        self.calls.close()
        self.inbox.close()
        if not stay_present:
            self.presence.close()
