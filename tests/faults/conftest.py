from contextlib import ExitStack

import pytest

from shunter._local.server import Server
from tests.apps import faults
from tests.support.live import Live
from tests.support.proxy import Proxy


@pytest.fixture
def trail(tmp_path):
    return faults.Trail(tmp_path)


@pytest.fixture
def live(proxy, live):
    """The proxy outlives it, so that its processes can say goodbye."""
    live.use(faults.app)
    return live


@pytest.fixture
def proxy(server):
    with Proxy(server) as running:
        yield running


@pytest.fixture
def cleanup():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def deploy(cleanup, tmp_path):
    """Starts a Redis that the test may harm. Returns it, and an empty namespace there."""

    def start(*settings, topology=Server):
        redis = cleanup.enter_context(topology(tmp_path / "redis", settings=settings))
        live = cleanup.enter_context(Live(redis.url, tmp_path))
        live.use(faults.app)
        return redis, live

    return start
