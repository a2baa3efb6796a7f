"""Equations 1 to 6, against cases worked out by hand."""

from math import log

import numpy as np
import pytest
import torch

from asfosda.inference.prediction import predict
from asfosda.inference.views import View, draw_views, representatives
from asfosda.models.head import grow_head
from asfosda.models.model import Model
from asfosda.query.uncertainty import cau_and_ceu, entropy_and_energy, score_scan, unknown_channels
from tests.support import tiny_card

# Background, a known class and two unknown ones, with probabilities 1/8, 1/8, 1/4 and 1/2.
LOGITS = torch.tensor([[1.0], [1.0], [2.0], [4.0]]).log()


def views(*rows):
    return [tuple(torch.tensor(values) for values in row) for row in rows]


def test_equation_1_entropy_of_the_unknown_classes():
    assert entropy_and_energy(LOGITS, [2, 3])[0].item() == pytest.approx(log(4) / 4 + log(2) / 2)


def test_entropy_stays_finite_when_a_class_is_ruled_out():
    assert entropy_and_energy(torch.tensor([[500.0], [-500.0]]), [1])[0].item() == 0


def test_equation_4_energy_of_the_unknown_classes():
    assert entropy_and_energy(LOGITS, [2, 3])[1].item() == pytest.approx(-log(2 + 4))


def test_equations_2_3_5_and_6_over_three_views_of_two_voxels():
    both = [True, True]
    cau, ceu = cau_and_ceu(
        views(([0.1, 0.4], [1.0, 5.0], both), ([0.2, 0.5], [2.0, 5.0], both), ([0.6, 0.0], [6.0, 8.0], both))
    )
    assert cau == pytest.approx((0.9 / 3 + 0.9 / 3) / 2)
    assert ceu == pytest.approx(((4 + 1 + 9) / 3 + (1 + 1 + 4) / 3) / 2)


def test_a_voxel_out_of_view_does_not_count():
    cau, ceu = cau_and_ceu(views(([0.2, 0.4], [1.0, 3.0], [True, True]), ([0.4, 99.0], [5.0, 99.0], [True, False])))
    assert (cau, ceu) == pytest.approx(((0.3 + 0.4) / 2, (4 + 0) / 2))


def test_unknown_classes_are_target_minus_source_or_else_all():
    model = Model.untrained(tiny_card(("liver", "spleen")))
    assert unknown_channels(grow_head(model, ["kidney", "liver", "aorta", "spleen"]).card) == [1, 3]
    assert unknown_channels(model.card) == [1, 2]


def test_a_scan_is_scored_in_one_pass_over_its_views_as_the_formulas_say():
    model, image = Model.untrained(tiny_card(("a", "b", "c"))), torch.rand(1, 4, 16, 16)
    model.card = model.card.model_copy(update={"source_classes": ("a",)})
    flipped, brighter = (
        predict(model, image.flip(3)).maps.flip(3),
        predict(model, image + 0.5 * image.std(correction=0)).maps,
    )
    z = np.stack([predict(model, image).maps, flipped, brighter]).astype(float)
    p = np.exp(z) / np.exp(z).sum(axis=1, keepdims=True)
    passes = []
    model.network.module.register_forward_hook(lambda *_: passes.append(1))
    score = score_scan(model, image, [View(), View(flips=(2,)), View(brightness=0.5)])
    assert len(passes) == 3
    assert score.cau == pytest.approx(-(p * np.log(p))[:, 2:].sum(axis=1).mean(), rel=1e-4)
    assert score.ceu == pytest.approx((-np.log(np.exp(z[:, 2:]).sum(axis=1))).var(axis=0).mean(), rel=1e-3)
    np.testing.assert_array_equal(score.embedding, predict(model, image).embedding)
    won = [p[0].argmax(axis=0) == value for value in (1, 2, 3)]
    assert any(np.any(won, axis=(1, 2, 3)))
    maps = (1 - p[0].max(axis=0), image[0].numpy())
    expected = [(here.sum(), *(one[here].sum() / max(here.sum(), 1) for one in maps)) for here in won]
    np.testing.assert_allclose(score.organs, expected, rtol=1e-4)


def test_a_class_that_the_model_has_not_met_changes_no_other_class_s_volume_or_doubt():
    model, image = Model.untrained(tiny_card()), torch.randn(1, 8, 16, 16, generator=torch.Generator().manual_seed(0))
    grown = grow_head(model, [*model.card.classes, "aorta", "stomach"])
    before, after = (score_scan(one, image, [View()]).organs for one in (model, grown))
    assert before[:, 0].any()
    np.testing.assert_allclose(after, np.vstack([before, np.zeros((2, 3))]), atol=1e-5)


def test_the_thumbnail_has_one_size_for_every_scan_and_shows_where_it_is_bright():
    model, thumbnails = Model.untrained(tiny_card()), []
    for shape in ((2, 12, 12), (9, 20, 36)):
        image = torch.zeros(1, *shape)
        image[..., shape[2] // 2 :] = 1
        thumbnails.append(score_scan(model, image, [View()]).thumbnail)
    np.testing.assert_array_equal(thumbnails, [[0, 0, 0, 1, 1, 1] * 36] * 2)


def test_a_view_of_weight_two_counts_as_that_view_twice():
    first, second = ([0.1, 0.4], [1.0, 5.0]), ([0.2, 0.5], [2.0, 9.0])
    twice = cau_and_ceu(views((*first, [1, 1]), (*second, [1, 1]), (*second, [1, 1])))
    assert cau_and_ceu(views((*first, [1, 1]), (*second, [2, 2]))) == pytest.approx(twice)


@pytest.mark.parametrize("seed", range(10))
def test_the_representatives_stand_for_all_nine_views_and_keep_every_kind_of_flip(seed):
    nine = draw_views(tiny_card(), seed)
    five = representatives(nine)
    assert (len(five), five[0], sum(view.weight for view in five)) == (5, View(), 9)
    assert set(five) <= set(nine)
    assert {view.flips for view in five} == {view.flips for view in nine}
