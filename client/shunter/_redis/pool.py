"""Connections for one process, and calls that outlast a short outage."""

from collections.abc import Callable
from typing import TypeVar

import tenacity

from shunter_protocol.errors import Unavailable
from shunter_protocol.redis.address import Address
from shunter_protocol.redis.link import Link

T = TypeVar("T")
RETRY_FOR_S = 15  # far less than a finished task is kept, so that a repeated submit finds it
MOST_IDLE_LINKS = 16


class Pool:
    def __init__(self, address: Address) -> None:
        self.address = address
        self.has_connected = False
        self._idle: list[Link] = []

    def call(self, use: Callable[[Link], T]) -> T:
        """`use` must be safe to repeat. A Redis that was never reached fails at once."""
        try:
            return self._once(use)
        except Unavailable:
            if not self.has_connected:
                raise
        self.close()  # the others are as likely to be dead, and each would cost a timeout
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(Unavailable),
            wait=tenacity.wait_random_exponential(0.02, max=0.5),
            stop=tenacity.stop_after_delay(RETRY_FOR_S),
            reraise=True,
        )
        return retrying(lambda: self._once(use))

    def _once(self, use: Callable[[Link], T]) -> T:
        try:
            link = self._idle.pop()
        except IndexError:
            link = Link(self.address)
            self.has_connected = True
        try:
            value = use(link)
        except BaseException:
            link.close()  # a reply may be on its way
            raise
        if len(self._idle) < MOST_IDLE_LINKS:
            self._idle.append(link)
        else:
            link.close()
        return value

    def close(self) -> None:
        while True:
            try:
                self._idle.pop().close()
            except IndexError:
                return
