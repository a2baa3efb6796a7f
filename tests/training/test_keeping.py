import numpy as np
import pytest

from asfosda.models.model import Model
from asfosda.training import keeping
from asfosda.training.examples import Example
from tests.support import tiny_card


@pytest.fixture
def kept(tmp_path, monkeypatch):
    """Labels of one row, each with its silent classes. The source knows 1 to 3."""

    def run(*labels, classes=("a", "b", "c", "new"), source_draws=(1, 1, 2, 0)):
        monkeypatch.setattr(keeping, "segment_image", lambda *_: np.uint8([[source_draws]]))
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


def wide(*runs):
    """A row of 20,000 voxels that begins with these (value, length) runs."""
    start = [value for value, length in runs for _ in range(length)]
    return start + [0] * (20_000 - len(start))


def test_a_slip_of_the_brush_gives_the_same_labels_as_none(kept):
    source, clean, slipped = wide((0, 10), (1, 500), (2, 500)), wide((4, 5)), wide((4, 5), (1, 1))
    for other in (clean, wide((4, 5), (0, 5), (1, 400))):
        with_slip, without = (kept((row, ()), (other, ()), source_draws=source) for row in (slipped, clean))
        assert with_slip == without


@pytest.mark.parametrize(("marked", "found"), [(1, 50), (3, 5000)])
def test_a_small_mark_is_no_slip_if_the_source_finds_little_too_or_the_mark_is_not_tiny(kept, marked, found):
    label = wide((4, 5), (1, marked))
    assert kept((label, ()), source_draws=wide((0, 10), (1, found))) == [(label, (2, 3))]


def test_a_tiny_lesion_stays_in_a_label_that_speaks_for_its_class(kept):
    labels = [(wide((4, 5), (1, 1), (2, 9), (3, 9)), ()), (wide((1, 300)), ())]
    assert kept(*labels, source_draws=wide((1, 500))) == labels
