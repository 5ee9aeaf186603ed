import pytest
from hypothesis import HealthCheck, settings

from tests.world import World

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def world(tmp_path):
    """Fails the test if any process, socket or checkout outlives its run."""
    with World(tmp_path) as made:
        yield made
