from dataclasses import replace

import pytest
import torch

from asfosda.inference.views import View, draw_views, flippable_axes
from tests.support import tiny_card

VIEWS = draw_views(tiny_card(), seed=0)


def ramp(shape=(3, 24, 30)):
    """Linear, so that interpolation is exact, and different along every axis."""
    z, y, x = torch.meshgrid(*map(torch.arange, shape), indexing="ij")
    return 100.0 * z + 3 * y + x


@pytest.mark.parametrize("view", [*VIEWS, View(flips=(0, 1, 2), degrees=12, aspect=2.0)])
def test_each_view_is_undone(view):
    restored, in_view = view.invert(replace(view, noise=0).apply(ramp()))
    expected = ramp() * view.contrast + view.brightness
    interior = -torch.nn.functional.max_pool2d(-in_view[None].float(), 3, 1, 1)[0] > 0
    interior[[0, 1, -2, -1]] = interior[:, [0, 1, -2, -1]] = False
    assert interior.float().mean() > 0.5
    torch.testing.assert_close(restored[:, interior], expected[:, interior], atol=1e-2, rtol=0)


def test_a_quarter_turn_is_a_quarter_turn_and_loses_the_ends_of_a_long_scan():
    square = ramp((2, 6, 6))
    torch.testing.assert_close(View(degrees=90).apply(square), square.rot90(1, (1, 2)), atol=1e-3, rtol=0)
    _, in_view = View(degrees=90).invert(ramp((1, 4, 8)))
    assert in_view.tolist() == [[False] * 2 + [True] * 4 + [False] * 2] * 4


def test_noise_is_seeded_and_of_its_size():
    view, flat = View(noise=0.1, noise_seed=3), torch.zeros(8, 32, 32)
    assert view.apply(flat).std().item() == pytest.approx(0.1, rel=0.05)
    assert torch.equal(view.apply(flat), view.apply(flat))


def test_there_are_the_original_and_eight_seeded_views():
    assert VIEWS[0] == View()
    assert len(set(VIEWS)) == 9
    assert any(view.flips for view in VIEWS)
    assert draw_views(tiny_card(), 0) == VIEWS != draw_views(tiny_card(), 1)


@pytest.mark.parametrize("name", ["left_kidney", "Kidney_R", "kidney right", "LeftKidney"])
def test_left_and_right_are_never_mirrored(name):
    assert flippable_axes(tiny_card(("liver", name))) == (0, 1)
    assert flippable_axes(tiny_card(("liver", "bright_cleft"))) == (0, 1, 2)
