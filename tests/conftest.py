import pytest

from shunter._local.server import Server
from tests.support.live import Live


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("redis")) as running:
        yield running


@pytest.fixture
def live(server, tmp_path):
    """An empty namespace. The test starts the processes that it needs."""
    with Live(server.url, tmp_path) as cluster:
        yield cluster
