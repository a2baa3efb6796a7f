import numpy as np
import pytest

from asfosda.models.model import Model
from asfosda.training import keeping
from asfosda.training.examples import Example
from tests.support import tiny_card


@pytest.fixture
def kept(tmp_path, monkeypatch):
    """Labels of four voxels, each with its silent classes. The source knows 1 to 3, and draws 1, 1, 2, 0."""
    monkeypatch.setattr(keeping, "segment_image", lambda *_: np.array([[[1, 1, 2, 0]]], np.uint8))

    def run(*labels, classes=("a", "b", "c", "new")):
        card = tiny_card().model_copy(update={"classes": classes, "source_classes": ("a", "b", "c")})
        given = [
            Example.create(lambda: np.zeros((1, 1, 1, 4), "f4"), np.uint8([[row]]), tmp_path / f"{i}.npy", silent)
            for i, (row, silent) in enumerate(labels)
        ]
        examples = keeping.with_known_classes(given, card, lambda: Model.untrained(tiny_card()))
        return [(example.label().ravel().tolist(), example.silent) for example in examples]

    return run


@pytest.mark.parametrize("silent", [(), (1, 2, 3)])
def test_the_source_draws_around_the_new_organs_and_what_it_does_not_find_stays_open(kept, silent):
    assert kept(([4, 0, 0, 0], silent)) == [([4, 1, 2, 0], (3,))]


def test_a_class_that_one_label_shows_is_left_to_the_labels(kept):
    assert kept(([0, 0, 2, 3], (4,)), ([4, 0, 0, 0], ())) == [([1, 1, 2, 3], (4,)), ([4, 1, 0, 0], (2, 3))]


def test_an_absent_organ_stays_absent(kept):
    labels = [([1, 2, 3, 4], ()), ([1, 0, 0, 4], ())]
    assert kept(*labels) == labels
    labels = [([1, 2, 3, 0], ()), ([0, 0, 0, 0], ())]
    assert kept(*labels, classes=("a", "b", "c")) == labels
