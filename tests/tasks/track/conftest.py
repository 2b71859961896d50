import pytest

from tests.tasks.track.world import World


@pytest.fixture
def world(tmp_path):
    """A track after its first night."""
    world = World(tmp_path)
    world.night()
    return world
