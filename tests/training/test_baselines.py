"""What defines each training baseline."""

import copy

import numpy as np
import pytest
import torch

from asfosda.models.model import Model, load_model
from asfosda.models.statistics import source_statistics, watching
from asfosda.training import adaptation, fitting
from asfosda.training.baselines import dpl, fsm, tt_sfuda, ugtst
from asfosda.training.examples import Example
from asfosda.training.fitting import Stage, fit
from asfosda.training.step import Step
from asfosda.volumes.phantoms import phantom
from benchmarks.scene import SHAPE
from tests.support import tiny_card

CPU = torch.device("cpu")


@pytest.fixture
def example(tmp_path):
    label = np.zeros((4, 16, 16), np.uint8)
    label[:, 4:10, 4:10] = 1
    return Example.create(lambda: label[None].astype(np.float32), label, tmp_path / "label.npy")


def test_dpl_keeps_only_confident_steady_labels_that_agree_with_their_prototype():
    organ = torch.tensor([[0.9, 0.95, 0.1, 0.05, 0.7, 0.8, 0.9], [0.9, 0.95, 0.1, 0.05, 0.7, 1.0, 0.9]])
    features = torch.tensor([[1.0, 1, 0, 0, 1, 1, 0]])  # The last voxel looks like background.
    trusted = dpl.denoised(torch.stack([1 - organ, organ], dim=1), features)
    assert (trusted.sum(dim=0) > 0).tolist() == [True] * 4 + [False] * 3


def test_dpl_is_unsure_at_borders_and_does_not_learn_from_there(source, example):
    model = load_model(source)
    image = model.card.preprocessing.prepare(phantom(np.random.default_rng(0), "source", SHAPE)[0]).image
    label = dpl.label_scan(0, model, image)
    assert {0, 1, dpl.UNSURE} <= set(np.unique(label))
    np.testing.assert_array_equal(dpl.label_scan(0, model, image), label)
    np.save(example.label_file, np.full((4, 16, 16), dpl.UNSURE, np.uint8))
    step = Step(Model.untrained(tiny_card(patch=(4, 8, 8))), torch.float32, np.random.default_rng(0))
    centred = Example(example.image, example.label_file, {1: np.array([8 * 16 + 8])}, example.spread)
    images, labels = step.patches([centred])
    assert (labels == dpl.UNSURE).all()
    assert dpl.masked_loss(step.logits(images), labels) == 0


def test_tt_sfuda_recovers_a_doubtful_organ_only_where_entropy_is_high():
    probability, entropy = torch.tensor([0.6, 0.4, 0.4, 0.2]), torch.tensor([0.0, 1.0, 0.2, 1.0])
    assert tt_sfuda.voted(probability, entropy, entropy).tolist() == [True, True, False, False]
    assert tt_sfuda.voted(probability, entropy, torch.tensor([0.0, 0, 3, 0])).tolist() == [True, True, True, False]


@pytest.mark.parametrize("decay", [0.9, 1.0])
def test_a_teacher_is_the_running_average_and_survives_an_interruption(example, tmp_path, monkeypatch, decay):
    monkeypatch.setattr(fitting, "SECONDS_BETWEEN_CHECKPOINTS", 0)
    model, seen, objective = Model.untrained(tiny_card()).to(CPU), [], tt_sfuda.TaskSpecific([example])
    twin = copy.deepcopy(model)

    def watched(step):
        seen.append([one.network.last_convolution.weight.detach().clone() for one in (step.model, step.teacher)])
        if len(seen) == 3:
            raise KeyboardInterrupt
        return objective(step)

    with pytest.raises(KeyboardInterrupt):
        fit(model, Stage("Test", watched, 4, teacher_decay=decay), seed=0, checkpoint=tmp_path / "checkpoint")
    torch.testing.assert_close(seen[2][1], decay * seen[1][1] + (1 - decay) * seen[2][0])
    resumed = copy.deepcopy(twin)
    fit(resumed, Stage("Test", objective, 4, teacher_decay=decay), seed=0, checkpoint=tmp_path / "checkpoint")
    fit(twin, Stage("Test", objective, 4, teacher_decay=decay), seed=0)
    torch.testing.assert_close(resumed.weights(), twin.weights(), atol=0, rtol=0)


def test_fsm_inverts_noise_towards_the_sources_statistics(source):
    model = load_model(source)
    step, images = Step(model, torch.float32, np.random.default_rng(0)), 3 * torch.randn(2, 1, *model.card.patch)

    def distance(batch):
        with watching(model) as found:
            step.logits(batch)
        return sum((found[name] - torch.tensor(pair)).norm() for name, pair in source_statistics(model).items())

    assert distance(fsm.inverted(step, images, 40)) < 0.5 * distance(fsm.inverted(step, images, 0))


def test_fsm_swaps_low_frequencies_and_keeps_the_rest():
    stripes = torch.tensor([1.0, -1.0]).repeat(16).expand(1, 1, 4, 32, 32)
    gain = fsm.style_gain(stripes + 1, 5 * stripes + 3)
    torch.testing.assert_close(fsm.with_style(stripes + 1, gain), stripes + 3, atol=1e-4, rtol=0)
    torch.testing.assert_close(fsm.with_style(2 * stripes + 2, gain), 2 * stripes + 6, atol=1e-4, rtol=0)


def test_fsm_trusts_a_compact_organ_more_than_a_scattered_one():
    masks = torch.zeros(1, 3, 1, 12, 12)
    masks[0, 0, 0, :4, :4], masks[0, 1, 0, ::3, ::3] = 1, 1
    assert fsm.compactness(masks, 0).tolist() == [[1, 1 / 16, 0]]


def test_ugtst_leaves_the_uncertain_scans_out_of_its_first_tier(example, tmp_path, monkeypatch):
    tiers, pool = [], {name: lambda: example.image() for name in "abc"}
    monkeypatch.setattr(adaptation, "pseudo_labels", lambda _, images, __: tiers.append(list(images)) or [example])
    ugtst.adapt({"b"}, Model.untrained(tiny_card()).to(CPU), [example], pool, 4, adaptation.Run(0, tmp_path))
    assert tiers == [[pool["a"], pool["c"]], list(pool.values())]
