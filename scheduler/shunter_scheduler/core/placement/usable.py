"""How much of a worker's free GPU a sample of tasks could still use.

Each task of the sample is asked three questions, and the answers, in milli-GPUs, are added up:

- How much is free on the cards that I could start on here? This is the measure of FGD (Weng et
  al., "Beware of Fragmentation", USENIX ATC 2023).
- If tasks like me filled this worker, how much of its GPU would its CPUs feed?
- And its memory?

The first alone only notices a shortage of CPU when not even one more task fits, which is too late.

Asking every task in turn would cost a hundred times what the rest of a decision does. So each is
one bit of an integer: "who fits in this much" is a bisection, "and" joins the resources, and a
count of bits gives the answer.
"""

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from itertools import accumulate
from operator import or_

from shunter_protocol.shape import MILLI_PER_CARD, Size
from shunter_scheduler.core.cluster.room import Cards, Room, card_share


class Demand:
    """The part of the sample that one worker is allowed to run, indexed by resource."""

    def __init__(self, sizes: Sequence[tuple[Size, int]]) -> None:
        starts = accumulate((count for _, count in sizes), initial=0)
        bits = [(size, ((1 << n) - 1) << at) for (size, n), at in zip(sizes, starts, strict=False)]
        self.cpu_steps, self.by_cpu = _index((s.cpu_milli, b) for s, b in bits)
        self.memory_steps, self.by_memory = _index((s.memory_bytes, b) for s, b in bits)
        self.gpu_steps, self.by_gpu = _index((s.gpu_milli or 1, b) for s, b in bits)
        self.bytes_steps, self.by_bytes = _index((s.gpu_memory_bytes, b) for s, b in bits)
        computing = [(size, count) for size, count in sizes if size.gpu_milli]
        self._cpu = _appetites((s.cpu_milli / s.gpu_milli, n) for s, n in computing)
        self._memory = _appetites((s.memory_bytes / s.gpu_milli, n) for s, n in computing)

    def fitting_cards(self, gpu_milli: int, memory_bytes: int) -> int:
        by_gpu = self.by_gpu[bisect_right(self.gpu_steps, gpu_milli)]
        return by_gpu & self.by_bytes[bisect_right(self.bytes_steps, memory_bytes)]

    def beside_cards(self, cpu: int, memory: int, gpu: int) -> tuple[int, float]:
        """Who fits in this CPU and memory, and how much of `gpu` those two would feed."""
        if gpu <= 0:
            return 0, 0
        steps, sated, yields = self._cpu
        step = bisect_right(steps, cpu / gpu)
        fed = gpu * sated[step] + cpu * yields[step]
        steps, sated, yields = self._memory
        step = bisect_right(steps, memory / gpu)
        fed += gpu * sated[step] + memory * yields[step]
        by_cpu = self.by_cpu[bisect_right(self.cpu_steps, cpu)]
        return by_cpu & self.by_memory[bisect_right(self.memory_steps, memory)], fed


class Survey:
    """One room with free GPU, prepared for asking what each shape would cost it."""

    __slots__ = ("_bytes", "_demand", "_parts", "_usable", "_who_whole", "_whole", "gpu", "room")

    def __init__(self, demand: Demand, room: Room, card_bytes: tuple[int, ...]) -> None:
        self.room = room
        self.gpu = 0
        self._demand = demand
        self._bytes = card_bytes
        self._whole: list[int] = []  # the smallest first
        self._parts: list[tuple[int, int, int, int, int]] = []  # of cards; the tightest first
        cards = zip(room.card_milli, room.card_bytes, range(len(card_bytes)), strict=True)
        for milli, memory, card in sorted(cards):
            if milli == MILLI_PER_CARD:
                self._whole.append(card)
            elif milli > 0:
                who = demand.fitting_cards(milli, memory)
                self._parts.append((self._worth(card, milli, memory), who, milli, memory, card))
            self.gpu += milli
        largest = room.card_bytes[self._whole[-1]] if self._whole else 0
        self._who_whole = demand.by_bytes[bisect_right(demand.bytes_steps, largest)]
        self._usable = 0.0
        self._usable = -self.loss(Size(cpu_milli=0))[0]

    def loss(self, size: Size) -> tuple[float, Cards]:
        """How much less would be usable with this size on its best cards, and those cards."""
        cpu, memory, gpu, gpu_memory, _ = size
        demand, room, whole = self._demand, self.room, len(self._whole)
        able, left = demand.beside_cards(room[0] - cpu, room[1] - memory, self.gpu - gpu)
        for part in self._parts:
            left += part[0] * (able & part[1]).bit_count()
        if not (gpu or gpu_memory):
            return self._usable - left - self._on_whole(able, whole), ()
        cards = self._whole
        if gpu_memory:
            cards = [card for card in cards if room.card_bytes[card] >= gpu_memory]
        if gpu >= MILLI_PER_CARD:
            count = gpu // MILLI_PER_CARD
            left += self._on_whole(able, whole - count)
            return self._usable - left, tuple(sorted(cards[:count]))
        share, best, best_card = card_share(size), 0, -1
        for worth, who, milli, free_bytes, card in self._parts:
            if milli >= share and free_bytes >= gpu_memory:
                change = self._on_part(able, card, milli - share, free_bytes - gpu_memory)
                change -= worth * (able & who).bit_count()
                if best_card < 0 or change > best:
                    best, best_card = change, card
        if best_card >= 0:
            best += self._on_whole(able, whole)
        if cards:
            free_bytes = room.card_bytes[cards[0]] - gpu_memory
            change = self._on_part(able, cards[0], MILLI_PER_CARD - share, free_bytes)
            change += self._on_whole(able, whole - 1)
            if best_card < 0 or change > best:
                best, best_card = change, cards[0]
        return self._usable - left - best, (best_card,)

    def _worth(self, card: int, milli: int, memory: int) -> int:
        """A card is only as free as the scarcer of its compute and its memory."""
        total = self._bytes[card]
        return min(milli, MILLI_PER_CARD * memory // total) if total else milli

    def _on_part(self, able: int, card: int, milli: int, memory: int) -> int:
        who = able & self._demand.fitting_cards(milli, memory)
        return self._worth(card, milli, memory) * who.bit_count() if who else 0

    def _on_whole(self, able: int, count: int) -> int:
        if not count:
            return 0
        milli, demand = count * MILLI_PER_CARD, self._demand
        who = able & self._who_whole & demand.by_gpu[bisect_right(demand.gpu_steps, milli)]
        return milli * who.bit_count()


def _index(needs: Iterable[tuple[int, int]]) -> tuple[list[int], list[int]]:
    """The distinct amounts in order, and for each bisection of them the tasks that need no more."""
    bits: dict[int, int] = {}
    for amount, who in sorted(needs):
        bits[amount] = bits.get(amount, 0) | who
    return list(bits), list(accumulate(bits.values(), or_, initial=0))


def _appetites(needs: Iterable[tuple[float, int]]) -> tuple[list[float], list[int], list[float]]:
    """The needs of a resource per milli-GPU, in order. For each bisection of them, the number of
    tasks that get enough, and the milli-GPUs that one unit of it feeds, summed over the others.
    """
    ordered = sorted(needs)
    sated = accumulate((count for _, count in ordered), initial=0)
    yields = accumulate((n / need if need else 0.0 for need, n in reversed(ordered)), initial=0.0)
    return [need for need, _ in ordered], list(sated), list(yields)[::-1]
