import pytest

from asfosda.volumes.phantoms import write_phantoms
from benchmarks.scene import SHAPE


@pytest.fixture
def data(tmp_path):
    """A target data set that a test may change."""
    return write_phantoms(tmp_path / "target", "target", training=8, test=2, shape=SHAPE)
