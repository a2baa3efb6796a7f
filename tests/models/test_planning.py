import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from asfosda import AsfosdaError
from asfosda.models.hardware import Hardware, find_hardware
from asfosda.models.model import Model
from asfosda.models.planning import plan_model
from asfosda.training.duration import epoch_steps, plan_steps
from asfosda.volumes.grid import Grid

CPU, GPU = Hardware(torch.device("cpu"), 2), Hardware(torch.device("cuda"), 16)


def plan(shape, spacing, network="unet", hardware=CPU, preset="auto"):
    return plan_model([Grid(shape, np.diag([*spacing, 1.0]))], ["liver"], network, hardware, preset)


def test_thick_slices_are_not_mixed_until_the_plane_has_caught_up():
    card = plan((160, 160, 9), (1.5, 1.5, 10))
    assert card.preprocessing.pipeline.spacing == (10, 1.5, 1.5)
    assert card.network.arguments["kernel_size"][:4] == [[1, 3, 3]] * 3 + [[3, 3, 3]]
    assert card.network.arguments["strides"][1:3] == [[1, 2, 2], [1, 2, 2]]


def test_sagittal_slices_come_first():
    assert plan((20, 200, 200), (5, 1, 1)).preprocessing.axes == "RSA"


def test_a_gpu_gets_finer_voxels_a_wider_network_and_more_steps():
    small, large = (plan((512, 512, 300), (0.8, 0.8, 1.5), hardware=hardware) for hardware in (CPU, GPU))
    assert math.prod(small.patch) < 100_000 < 500_000 < math.prod(large.patch)
    assert max(large.preprocessing.pipeline.spacing) < min(small.preprocessing.pipeline.spacing)
    assert large.network.arguments["filters"][0] > small.network.arguments["filters"][0]
    eight_cores = Hardware(CPU.device, 8)
    assert plan_steps(small, CPU, 1e9) < plan_steps(small, eight_cores, 1e9) < plan_steps(large, GPU, 1e9)
    assert plan_steps(small, CPU, 1e5) < plan_steps(small, CPU, 1e9)


@pytest.mark.parametrize("network", ["unet", "swin_unetr"])
def test_the_papers_preset(network):
    assert plan((512, 512, 300), (0.8, 0.8, 1.5), network, preset="paper").patch == (96, 96, 96)
    assert epoch_steps(500, 41) == 10_500


SCANS = st.tuples(*[st.sampled_from([1, 2, 5, 9, 33, 200, 512])] * 3), st.tuples(*[st.floats(0.3, 12)] * 3)


@given(*SCANS)
def test_any_scan_gets_a_unet_that_trains(shape, spacing):
    card = plan(shape, spacing)
    assert math.prod(card.patch) < 150_000
    module = Model.untrained(card).network.module.to("meta").train()
    assert module(torch.empty(2, 1, *card.patch, device="meta")).shape == (2, 2, *card.patch)


@given(*SCANS)
def test_any_scan_gets_a_swin_patch_with_a_bottleneck_to_normalise(shape, spacing):
    assert 2 * 32**3 <= math.prod(plan(shape, spacing, "swin_unetr").patch) <= 8 * 32**3


def test_a_missing_gpu_is_named():
    with pytest.raises(AsfosdaError, match="cuda:99"):
        find_hardware("cuda:99")


@pytest.mark.parametrize(("network", "patch"), [("unet", (8, 32, 32)), ("swin_unetr", (32, 32, 64))])
def test_few_patch_voxels_give_the_smallest_model_that_fits(network, patch):
    grid = Grid((160, 160, 8), np.diag([1.5, 1.5, 10, 1]))
    assert plan_model([grid], ["a"], network, Hardware(torch.device("cpu"), 2), patch_voxels=8500).patch == patch
