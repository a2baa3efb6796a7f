import numpy as np
import pytest

from asfosda.training.examples import Example


@pytest.fixture
def example(tmp_path):
    """The image is bright where the label is: a block of class 1, and a small one of class 2."""
    label = np.zeros((6, 40, 44), np.uint8)
    label[1:5, 4:18, 6:20], label[2:4, 30:36, 34:40] = 1, 2
    return Example.create(lambda: (label > 0).astype(np.float32)[None], label, tmp_path / "label.npy")
