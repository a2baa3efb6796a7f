from dataclasses import replace

import numpy as np

from asfosda.models.model import Model
from asfosda.training import keeping
from asfosda.training.examples import Example
from tests.support import tiny_card


def test_the_source_draws_only_untaught_known_classes_and_only_where_a_label_is_silent(tmp_path, monkeypatch):
    card = tiny_card().model_copy(update={"classes": ("a", "b", "c", "new"), "source_classes": ("a", "b", "c")})

    def example(name, label, silent):
        array = np.array([[label]], np.uint8)
        return Example.create(lambda: np.zeros((1, *array.shape), np.float32), array, tmp_path / name, silent)

    monkeypatch.setattr(keeping, "segment_image", lambda *_: np.array([[[1, 1, 2, 3]]], np.uint8))
    given = [example("0.npy", [4, 0, 0, 0], (1, 2)), example("1.npy", [0, 0, 2, 0], (3, 4))]
    kept = keeping.with_known_classes(given, card, lambda: Model.untrained(tiny_card()))
    assert [(e.label().ravel().tolist(), e.silent) for e in kept] == [([4, 1, 0, 0], (2,)), ([0, 0, 2, 3], (4,))]

    complete = [replace(e, silent=()) for e in given]
    assert keeping.with_known_classes(complete, card, None) == complete
