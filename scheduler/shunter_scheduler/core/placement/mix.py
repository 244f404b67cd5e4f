"""The mix of GPU tasks, learned as they arrive."""

from shunter_protocol.shape import LabelChoices, Size

SAMPLE_SIZE = 512
HALF_LIFE_TASKS = 4096
MOST_ENTRIES = 1024
TOLERATED_DRIFT = 1 / 8  # the part of the mix that may be wrong before the sample is drawn again

Entry = tuple[Size, LabelChoices]  # with its `require`


class Mix:
    """A new sample outdates every ranking, so it is drawn only when the mix has moved."""

    def __init__(self) -> None:
        self.sample: dict[Entry, int] = {}  # counts that add up to SAMPLE_SIZE, once there are any
        self._weights: dict[Entry, float] = {}
        self._sampled_shares: dict[Entry, float] = {}
        self._unreviewed = 0
        self._review_after = 1  # doubles, so that a young mix is followed closely

    def __len__(self) -> int:
        return len(self._weights)

    def add(self, entry: Entry, count: int) -> bool:
        """True if that changed the sample."""
        count = min(count, HALF_LIFE_TASKS)  # one flood must not erase all else for long
        if count <= 0:
            return False
        self._weights[entry] = self._weights.get(entry, 0) + count
        if len(self._weights) > MOST_ENTRIES:
            self._drop_rarest()
        self._unreviewed += count
        return self._unreviewed >= self._review_after and self._review()

    def _drop_rarest(self) -> None:
        newest_first = reversed(self._weights.items())
        self._weights = dict(sorted(newest_first, key=lambda item: item[1], reverse=True))
        while len(self._weights) > MOST_ENTRIES // 2:
            self._weights.popitem()

    def _review(self) -> bool:
        total = sum(self._weights.values())
        shares = {entry: weight / total for entry, weight in self._weights.items()}
        fading = 0.5 ** (self._unreviewed / HALF_LIFE_TASKS)
        self._weights = {entry: weight * fading for entry, weight in self._weights.items()}
        self._unreviewed, self._review_after = 0, min(2 * self._review_after, HALF_LIFE_TASKS)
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
