import pytest

from tests.services.world import ServiceWorld


@pytest.fixture
def cluster():
    return ServiceWorld()
