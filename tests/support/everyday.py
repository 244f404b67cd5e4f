"""Fixtures around the app of tests/apps/everyday.py."""

import pytest

from tests.apps import everyday
from tests.support.live import Live
from tests.support.waiting import until

WAIT = 60


@pytest.fixture(scope="module")
def cluster(server, tmp_path_factory):
    """A scheduler and the worker `main`, for tests that do them no harm."""
    with Live(server.url, tmp_path_factory.mktemp("cluster")) as live:
        live.use(everyday.app)
        live.scheduler(wait=False)
        flags = ("--memory", "1Gi", "--label", "zone=eu", "--resource", "licence=1")
        live.worker(everyday, "main", *flags, "--allow-commands")
        yield live


class Gate(everyday.Gate):
    def reached_by(self, count=1):
        """The process ids that tasks have left, once there are this many."""
        until(lambda: len(self.pids()) >= count, WAIT, f"{count} to reach the gate")
        return self.pids()


@pytest.fixture
def gate(tmp_path):
    closed = Gate(tmp_path / "gate")
    yield closed
    closed.open()


def explained(handle, words):
    """The task's `why`, once it has these words."""
    seen = [""]

    def has_them():
        seen[0] = handle.why()
        return words in seen[0]

    try:
        until(has_them)
    except AssertionError:
        raise AssertionError(f"{words!r} never appeared in {seen[0]!r}") from None
    return seen[0]
