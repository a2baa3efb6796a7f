from math import log

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from monai.losses import DiceCELoss

import asfosda
from asfosda.models.head import grow_head
from asfosda.models.model import Model, load_model
from asfosda.training import adaptation, fitting, patches, pseudo, step
from asfosda.training.examples import Example
from asfosda.training.fitting import Stage, fit
from asfosda.training.loss import ONE_VOXEL, segmentation_loss
from asfosda.training.optimisers import adamw, muon
from asfosda.training.step import Step, Supervised
from tests.support import resizing, tiny_card

CPU = torch.device("cpu")


def test_the_loss_is_dice_plus_cross_entropy():
    logits = torch.tensor([[[0.25, 0.5], [0.75, 0.5]]]).log()  # Two voxels, with p = 3/4 and 1/2 for the organ.
    expected = -(log(0.75) + log(0.5)) / 2 + 1 - 2 * 0.75 / (1.25 + 1)
    assert segmentation_loss(logits, torch.tensor([[1, 0]]), [()]).item() == pytest.approx(expected, abs=1e-4)


def test_a_silent_class_is_not_trained_as_background():
    def push_on_class_2(silent):
        logits = torch.zeros(1, 3, 2, requires_grad=True)
        segmentation_loss(logits, torch.tensor([[0, 1]]), [silent]).backward()
        assert logits.grad.isfinite().all()
        return -logits.grad[0, 2, 0], -logits.grad[0, 0, 0]

    assert push_on_class_2(())[0] < 0
    hidden, background = push_on_class_2((2,))
    assert hidden == background > 0


def test_polynomial_decay():
    assert [Stage("", None, 100).rate(step) for step in (0, 50)] == pytest.approx([1, 0.5**0.9])
    later = Stage("", None, 50, part_of=(50, 100), warm_steps=10)
    assert [later.rate(step) for step in (0, 25)] == pytest.approx([0.1 * 0.5**0.9, 0.25**0.9])


@given(st.integers(0, 10_000), st.sampled_from(["SAR", "RAS", "PSL"]))
def test_a_patch_stays_aligned_with_its_label_and_holds_an_organ(example, monkeypatch, seed, orientation):
    monkeypatch.setattr(patches, "_vary_intensity", lambda image, *_: image)
    card = tiny_card(preprocessing=resizing(orientation, (1, 1, 1)), patch=(8, 16, 12))
    (image,), label = patches.draw_patch(example, card, np.random.default_rng(seed), CPU, on_foreground=True)
    assert image.shape == label.shape == (8, 16, 12)
    assert label.any()
    assert (label[image > 0.8] > 0).all()
    assert (label[image < 0.2] == 0).all()


def test_a_patch_never_swaps_left_and_right(tmp_path):
    label = np.ones((4, 16, 16), np.uint8)
    label[..., 8:] = 2  # The last axis points right.
    example = Example.create(lambda: label[None].astype(np.float32), label, tmp_path / "label.npy")
    for seed in range(100):
        drawn = patches.draw_patch(example, tiny_card(), np.random.default_rng(seed), CPU, on_foreground=False)[1]
        assert (drawn[0, 8, 3], drawn[0, 8, 12]) == (1, 2)


@pytest.mark.parametrize("optimisers", [adamw, muon])
def test_an_interrupted_stage_resumes_to_the_same_weights(example, tmp_path, monkeypatch, optimisers):
    monkeypatch.setattr(fitting, "SECONDS_BETWEEN_CHECKPOINTS", 0)
    stage, steps = Stage("Test", Supervised([[example]], strong=True), 6, optimisers=optimisers), []
    straight, interrupted, resumed = (Model.untrained(tiny_card()).to(CPU) for _ in range(3))
    fit(straight, stage, seed=1)

    def interrupt(step):
        if step == 4:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fit(interrupted, stage, seed=1, checkpoint=tmp_path / "checkpoint", on_step=interrupt)
    fit(resumed, stage, seed=1, checkpoint=tmp_path / "checkpoint", on_step=steps.append)
    assert steps == [5, 6]
    torch.testing.assert_close(resumed.weights(), straight.weights(), atol=0, rtol=0)


@pytest.mark.parametrize("patch", [(2, 16, 16), (4, 16, 16), (8, 16, 16)])
def test_gradients_at_the_training_precision_follow_those_in_float32(example, patch):
    def gradients(dtype_for):
        model = Model.untrained(tiny_card().model_copy(update={"patch": patch})).to(CPU)
        dtype = dtype_for(CPU)
        model.network.module.train()
        Supervised([[example]])(Step(model, dtype, np.random.default_rng(0))).backward()
        return [parameter.grad.flatten() for parameter in model.network.module.parameters() if parameter.ndim == 5]

    chosen, exact = gradients(fitting.training_dtype), gradients(lambda _: torch.float32)
    assert min(torch.cosine_similarity(a, b, dim=0) for a, b in zip(chosen, exact, strict=True)) > 0.85


def test_the_head_learns_at_its_own_rate(example):
    model = Model.untrained(tiny_card()).to(CPU)
    before = {name: tensor.clone() for name, tensor in model.weights().items()}
    fit(model, Stage("Test", Supervised([[example]]), 1, head_rate=10), seed=0)
    moved = {name: (tensor - before[name]).abs().max().item() for name, tensor in model.weights().items()}
    # Adam's first step is as long as the learning rate.
    assert moved["output_block.conv.conv.weight"] == pytest.approx(1e-2, rel=0.05)
    assert moved["input_block.conv1.conv.weight"] == pytest.approx(1e-3, rel=0.05)


def test_self_training_fills_half_of_each_batch_with_pseudo_labels_made_once(example, tmp_path, monkeypatch):
    drawn, made, argmax = [], [], pseudo.pseudo_labels
    monkeypatch.setattr(step, "draw_patch", lambda e, *a, **k: drawn.append(e) or patches.draw_patch(e, *a, **k))
    monkeypatch.setattr(adaptation, "pseudo_labels", lambda *a: made.append(len(drawn)) or argmax(*a))
    model = Model.untrained(tiny_card()).to(CPU)
    assert adaptation.adapt(model, [example], dict.fromkeys("abc", example.image), 8, adaptation.Run(0, tmp_path)) == 3
    assert [e is example for e in drawn] == [True] * 8 + [True, False] * 4
    assert made == [8]


def test_the_warm_up_goes_on_while_a_class_is_unseen_up_to_a_limit(example, tmp_path, monkeypatch):
    def rounds(name, *answers):
        replies = iter(answers)
        monkeypatch.setattr(adaptation, "unseen_classes", lambda *_: next(replies))
        model = grow_head(Model.untrained(tiny_card(("liver",))).to(CPU), ["liver", "spleen", "absent"])
        steps = adaptation.warm_up(model, [example], 1, adaptation.Run(0, tmp_path / name))
        assert model.card.untrained == ("absent",)
        return steps

    assert rounds("found", ["absent"]) == 1
    assert rounds("late", ["spleen", "absent"], ["absent"]) == 2
    assert rounds("never", *[["spleen"]] * 9) == adaptation.WARMUP_ROUNDS


def test_pretraining_is_seeded_and_names_a_missing_class(source, tmp_path):
    dataset = source.parent / "source"
    first, second = (asfosda.pretrain(dataset, tmp_path / name, labels="kidney", steps=2) for name in "ab")
    assert first.read_bytes() == second.read_bytes()
    assert load_model(first).card.classes == ("kidney",)
    with pytest.raises(asfosda.AsfosdaError, match="has no class 'brain'"):
        asfosda.pretrain(dataset, tmp_path / "c", labels="brain")


def test_the_loss_is_monais():
    logits, labels = torch.randn(2, 5, 4, 6, 6), torch.randint(4, (2, 4, 6, 6))
    expected = DiceCELoss(include_background=False, to_onehot_y=True, softmax=True, batch=True)(logits, labels[:, None])
    torch.testing.assert_close(segmentation_loss(logits, labels, [(), ()]), expected)


def test_only_the_smoothing_of_one_voxel_makes_dice_charge_for_a_speck_of_an_absent_class():
    labels, clean = torch.zeros(1, 8, 16, 16, dtype=torch.long), torch.zeros(1, 2, 8, 16, 16)
    clean[:, 0] = 12
    speck = clean.clone()
    speck[0, 1, 0, :2, :2] = 13
    usual, ours = (
        segmentation_loss(speck, labels, [()], *smoothing) - segmentation_loss(clean, labels, [()], *smoothing)
        for smoothing in ((), (ONE_VOXEL,))
    )
    assert usual < 0.01
    assert ours > 0.5


def test_training_takes_one_patch_at_a_time_when_memory_runs_out(example):
    model, batches, room = Model.untrained(tiny_card()).to(CPU), [], 1

    def allocate(_, inputs):
        batches.append(len(inputs[0]))
        if batches[-1] > room:
            raise torch.OutOfMemoryError

    model.network.module.register_forward_pre_hook(allocate)
    before = model.network.last_convolution.weight.clone()
    fit(model, Stage("Test", Supervised([[example]]), 3), seed=0)
    assert batches.count(2) == 1
    assert not torch.equal(model.network.last_convolution.weight, before)
    room = 0
    with pytest.raises(asfosda.AsfosdaError, match="too little free memory"):
        fit(model, Stage("Test", Supervised([[example]]), 3), seed=0)
