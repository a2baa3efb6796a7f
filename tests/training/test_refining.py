"""The parts of recipe `default`."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from asfosda.models.model import Model
from asfosda.training import adaptation, patches, refining
from asfosda.training.examples import Example
from asfosda.training.optimisers import MOMENTUM, WEIGHT_DECAY, Muon, muon
from tests.support import resizing, tiny_card

CPU = torch.device("cpu")


@pytest.mark.parametrize("shape", [(8, 4, 3, 3, 3), (24, 6)])
def test_muon_moves_as_that_of_torch(shape):
    torch.manual_seed(0)
    ours = torch.nn.Parameter(start := torch.randn(shape))
    theirs, start = torch.nn.Parameter(start.flatten(1).clone()), start.flatten(1).clone()
    options = {"momentum": MOMENTUM, "weight_decay": WEIGHT_DECAY, "adjust_lr_fn": "match_rms_adamw"}
    optimisers = Muon([ours], 0.1), torch.optim.Muon([theirs], 0.1, **options)
    for _ in range(3):
        ours.grad = torch.randn(shape)
        theirs.grad = ours.grad.flatten(1).clone()
        for optimiser in optimisers:
            optimiser.step()
    assert (ours.flatten(1) - theirs).norm() < 0.05 * (theirs - start).norm()


@pytest.mark.parametrize("network", ["unet", "swin_unetr"])
def test_every_weight_has_one_optimiser(network):
    model = Model.untrained(tiny_card(network=network))
    groups = [group["params"] for optimiser in muon(model, 1.0, 100) for group in optimiser.param_groups]
    assert sorted(id(p) for group in groups for p in group) == sorted(map(id, model.network.module.parameters()))
    assert all(groups)


@given(st.integers(0, 10_000), st.sampled_from(["SAR", "RAS", "PSL"]))
def test_a_deformed_patch_stays_aligned_with_its_label(example, monkeypatch, seed, orientation):
    for name in ("_vary_intensity", "restyled"):
        monkeypatch.setattr(patches, name, lambda image, *_: image)
    card, rng = (
        tiny_card(preprocessing=resizing(orientation, (1, 1, 1)), patch=(8, 16, 12)),
        np.random.default_rng(seed),
    )
    (image,), label = patches.draw_patch(example, card, rng, CPU, on_foreground=True, strong=True)
    assert (label[image > 0.8] > 0).all()
    assert (label[image < 0.2] == 0).all()


def test_stray_pieces_leave_a_pseudo_label_unless_the_labels_show_that_they_may_be_real(tmp_path, monkeypatch):
    label = np.zeros((4, 20, 20), np.uint8)
    label[:, :5, :5], label[:, 8:10, :4], label[:, 8:10, 10:14] = 1, 2, 2  # A liver, and two kidneys.
    with_lesion = label.copy()
    with_lesion[:, 15:18, 15:18] = 3
    examples = [
        Example.create(lambda: label[None], a, tmp_path / f"{i}.npy") for i, a in enumerate((label, with_lesion))
    ]
    predicted = with_lesion.copy()
    predicted[0, 19, :3] = 1, 2, 3
    monkeypatch.setattr(refining, "segment_image", lambda *_: predicted.copy())
    tidy = refining._tidy_mask(refining.in_one_piece(examples), None, None)
    assert np.argwhere(tidy != predicted).tolist() == [[0, 19, 0]]


@pytest.mark.parametrize("steps", [1, 2, 7, 40])
def test_the_rounds_share_all_steps_and_each_has_new_pseudo_labels(example, tmp_path, monkeypatch, steps):
    stages = []
    monkeypatch.setattr(adaptation, "fit", lambda _model, stage, **_: stages.append(stage))
    refining.adapt(Model.untrained(tiny_card()), [example], {"a": example.image}, steps, adaptation.Run(0, tmp_path))
    assert [stage.span for stage in stages] == [(sum(s.steps for s in stages[:i]), steps) for i in range(len(stages))]
    assert sum(stage.steps for stage in stages) == steps
    assert stages[0].objective.groups == [[example]]
    assert len({stage.objective.groups[1][0] for stage in stages[1:]}) == min(steps - 1, refining.ROUNDS)


@pytest.mark.parametrize(
    ("labels", "slices", "steps", "strong"),
    [(2, 8, 100, True), (2, 8, 99, False), (3, 8, 100, False), (2, 9, 100, False)],
)
def test_strong_augmentation_is_for_runs_that_could_memorise_their_labels(
    tmp_path, monkeypatch, labels, slices, steps, strong
):
    stages, label = [], np.ones((slices, 16, 16), np.uint8)
    example = Example.create(lambda: label[None], label, tmp_path / "label.npy")
    monkeypatch.setattr(adaptation, "fit", lambda _model, stage, **_: stages.append(stage))
    model = Model.untrained(tiny_card(patch=(8, 16, 16)))
    refining.supervised(model, [example] * labels, {}, steps, adaptation.Run(0, tmp_path))
    assert [stage.objective.strong for stage in stages] == [strong]
