"""The mix of tasks, learned as they arrive.

Each change of it outdates every ranking, so it is published only when it has moved.
"""

from shunter_protocol.shape import LabelChoices, Size

SAMPLE_SIZE = 512
HALF_LIFE_TASKS = 4096
MOST_ENTRIES = 1024
TOLERATED_DRIFT = 1 / 8

Entry = tuple[Size, LabelChoices]  # with its `require`


class Reviews:
    """Says when to look at a mix again: often while it is young, then once per half-life."""

    def __init__(self) -> None:
        self._since_last = 0
        self._interval = 1

    def count(self, tasks: int) -> float:
        """If a review is due, what to multiply the weights by after it. Otherwise 0."""
        self._since_last += tasks
        if self._since_last < self._interval:
            return 0
        fading: float = 0.5 ** (self._since_last / HALF_LIFE_TASKS)
        self._since_last, self._interval = 0, min(2 * self._interval, HALF_LIFE_TASKS)
        return fading


class MemoryMix:
    """How much memory tasks ask for beside each milli-CPU."""

    def __init__(self) -> None:
        self.bytes_per_milli = 0.0  # unknown
        self._cpu = self._memory = 0.0
        self._reviews = Reviews()

    def add(self, size: Size, count: int) -> bool:
        """True if that changed `bytes_per_milli`."""
        self._cpu += count * size.cpu_milli
        self._memory += count * size.memory_bytes
        if not (fading := self._reviews.count(count)) or not self._cpu:
            return False
        ratio = self._memory / self._cpu
        self._cpu, self._memory = self._cpu * fading, self._memory * fading
        if abs(ratio - self.bytes_per_milli) <= TOLERATED_DRIFT * ratio:
            return False
        self.bytes_per_milli = ratio
        return True


class GpuMix:
    """A sample of the tasks that use GPUs."""

    def __init__(self) -> None:
        self.sample: dict[Entry, int] = {}  # counts that add up to SAMPLE_SIZE, once there are any
        self._weights: dict[Entry, float] = {}
        self._sampled_shares: dict[Entry, float] = {}
        self._reviews = Reviews()

    def __len__(self) -> int:
        return len(self._weights)

    def add(self, entry: Entry, count: int) -> bool:
        """True if that changed the sample."""
        self._weights[entry] = self._weights.get(entry, 0) + count
        if len(self._weights) > MOST_ENTRIES:
            self._drop_rarest()
        fading = self._reviews.count(count)
        return bool(fading) and self._review(fading)

    def _drop_rarest(self) -> None:
        newest_first = reversed(self._weights.items())
        self._weights = dict(sorted(newest_first, key=lambda item: item[1], reverse=True))
        while len(self._weights) > MOST_ENTRIES // 2:
            self._weights.popitem()

    def _review(self, fading: float) -> bool:
        total = sum(self._weights.values())
        shares = {entry: weight / total for entry, weight in self._weights.items()}
        self._weights = {entry: weight * fading for entry, weight in self._weights.items()}
        common = sum(min(share, self._sampled_shares.get(e, 0)) for e, share in shares.items())
        if 1 - common <= TOLERATED_DRIFT:
            return False
        self._sampled_shares, self.sample = shares, _sample_of(shares)
        return True


def _sample_of(shares: dict[Entry, float]) -> dict[Entry, int]:
    """Rounds the running total, so that many rare entries count together as much as they should."""
    sample, total, drawn = {}, 0.0, 0
    for entry in sorted(shares, key=lambda entry: (entry[0].gpu_milli, entry)):
        total += shares[entry]
        if count := round(total * SAMPLE_SIZE) - drawn:
            sample[entry] = count
            drawn += count
    return sample
