from dataclasses import replace

import pytest
import torch

from asfosda.inference.views import View, draw_views
from tests.support import resizing, tiny_card

VIEWS = draw_views(tiny_card(), seed=0)


def ramp(shape=(3, 24, 30)):
    """Linear, so that interpolation is exact, and different along every axis."""
    z, y, x = torch.meshgrid(*map(torch.arange, shape), indexing="ij")
    return (100.0 * z + 3 * y + x)[None]


@pytest.mark.parametrize("view", [*VIEWS, View(flips=(0, 1, 2), degrees=12, aspect=2.0)])
def test_each_view_is_undone(view):
    restored, in_view = view.invert(replace(view, noise=0).apply(ramp()))
    expected = (ramp() - ramp().mean()) * view.contrast + ramp().mean() + view.brightness * ramp().std(correction=0)
    interior = -torch.nn.functional.max_pool2d(-in_view.expand(3, 24, 30).float(), 3, 1, 1)[0] > 0
    interior[[0, 1, -2, -1]] = interior[:, [0, 1, -2, -1]] = False
    assert interior.float().mean() > 0.5
    torch.testing.assert_close(restored[..., interior], expected[..., interior], atol=1e-2, rtol=0)


def test_a_quarter_turn_is_a_quarter_turn_and_loses_the_ends_of_a_long_scan():
    square = ramp((2, 6, 6))
    torch.testing.assert_close(View(degrees=90).apply(square), square.rot90(1, (2, 3)), atol=1e-3, rtol=0)
    last = square.movedim(1, 3)
    torch.testing.assert_close(View(degrees=90, slice_axis=2).apply(last), last.rot90(1, (1, 2)), atol=1e-3, rtol=0)
    _, in_view = View(degrees=90).invert(ramp((1, 4, 8)))
    assert in_view[0].tolist() == [[False] * 2 + [True] * 4 + [False] * 2] * 4


def test_noise_is_seeded_and_of_its_size():
    view, image = View(noise=0.1, noise_seed=3), ramp((8, 32, 32))
    assert ((view.apply(image) - image).std() / image.std()).item() == pytest.approx(0.1, rel=0.05)
    assert torch.equal(view.apply(image), view.apply(image))


def test_there_are_the_original_and_eight_seeded_views():
    assert VIEWS[0] == View()
    assert len(set(VIEWS)) == 9
    assert any(view.flips for view in VIEWS)
    assert draw_views(tiny_card(), 0) == VIEWS != draw_views(tiny_card(), 1)


@pytest.mark.parametrize(("orientation", "sideways"), [("SAR", 2), ("LPS", 0), ("PLI", 1)])
def test_left_and_right_are_never_mirrored(orientation, sideways):
    card = tiny_card(preprocessing=resizing(orientation, (1, 1, 1)))
    flipped = {axis for seed in range(3) for view in draw_views(card, seed) for axis in view.flips}
    assert flipped == {0, 1, 2} - {sideways}
