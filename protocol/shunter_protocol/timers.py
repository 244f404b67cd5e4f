"""Deadlines, as plain data."""

import heapq
from collections.abc import Hashable, Iterator
from typing import Generic, TypeVar

NEVER = 2**62
K = TypeVar("K", bound=Hashable)


class Timers(Generic[K]):
    """One deadline for each key."""

    def __init__(self) -> None:
        self._due: dict[K, int] = {}
        self._heap: list[tuple[int, int, K]] = []
        self._serial = 0

    def set(self, key: K, at: int) -> None:
        self._due[key] = at
        self._serial += 1
        heapq.heappush(self._heap, (at, self._serial, key))
        if len(self._heap) > 2 * len(self._due) + 64:
            # One entry for each key: it may have been set to the same deadline many times.
            live = {each[2]: each for each in self._heap if self._due.get(each[2]) == each[0]}
            self._heap = sorted(live.values())

    def clear(self, key: K) -> None:
        self._due.pop(key, None)

    def __contains__(self, key: K) -> bool:
        return key in self._due

    @property
    def next_at(self) -> int:
        while self._heap and self._due.get(self._heap[0][2]) != self._heap[0][0]:
            heapq.heappop(self._heap)
        return self._heap[0][0] if self._heap else NEVER

    def expired(self, now: int) -> Iterator[K]:
        while self.next_at <= now:
            key = heapq.heappop(self._heap)[2]
            del self._due[key]
            yield key
