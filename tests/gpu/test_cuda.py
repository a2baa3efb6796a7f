"""The CUDA path, beside the CPU's. `scripts/test --gpu` runs these."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager

import numpy as np
import pytest
import torch
from monai.networks.nets import UNet

import asfosda
from asfosda import AsfosdaError, Campaign
from asfosda.inference.prediction import predict
from asfosda.inference.segmentation import doubt_map, segment_scan
from asfosda.inference.views import draw_views
from asfosda.models import team
from asfosda.models.hardware import find_hardware
from asfosda.models.importers import import_source
from asfosda.models.model import Model, load_model
from asfosda.models.optimizing import optimized
from asfosda.models.planning import plan_model
from asfosda.query.uncertainty import score_scan
from asfosda.training import refining
from asfosda.training.adaptation import Run
from asfosda.training.fitting import Stage, fit
from asfosda.training.optimisers import muon
from asfosda.training.pretraining import read_examples
from asfosda.training.step import Supervised
from asfosda.volumes.dataset import read_dataset
from asfosda.volumes.phantoms import CLASSES, write_phantoms
from asfosda.volumes.reading import read_grid, read_scan
from benchmarks.bundles import bundle_config, write_bundle
from benchmarks.scene import KNOWN, LABELS, SHAPE

CPU, GPU = torch.device("cpu"), torch.device("cuda")


@pytest.fixture(scope="session")
def large(shared):
    """Its masks are restored in several blocks."""
    return shared("large", lambda folder: write_phantoms(folder, "source", training=2, shape=(200, 150, 60)))


@pytest.fixture(params=["own", "imported"])
def either(request, source, tmp_path):
    if request.param == "own":
        return load_model(source)
    shape = {"spatial_dims": 3, "in_channels": 1, "out_channels": 3, "channels": [4, 8, 8], "strides": [2, 2]}
    config = bundle_config({"_target_": "UNet", **shape}, fine=[5, 7, 9], coarse=[5, 7, 9], patch=[16, 16, 16])
    torch.manual_seed(0)
    return import_source(write_bundle(tmp_path / "bundle", config, UNet(**shape).state_dict(), KNOWN))


def first_scan(dataset):
    return min((dataset / "imagesTr").iterdir())


def planned(dataset, folder):
    model = Model.untrained(plan_model([read_grid(first_scan(dataset))], CLASSES, "unet", find_hardware())).to(GPU)
    return model, read_examples(read_dataset(dataset), model.card, folder)


def peak_of(work):
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    return work(), torch.cuda.max_memory_allocated()


@contextmanager
def memory_limited(size):
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(size / torch.cuda.get_device_properties().total_memory)
    try:
        yield
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)


@pytest.mark.parametrize("exact", [True, False])
def test_masks_and_doubt_are_those_of_the_cpu(either, large, exact):
    def results(model):
        mask = segment_scan(model, read_scan(first_scan(large), 1), KNOWN)
        return mask.array, doubt_map(model, model.card.preprocessing.read(first_scan(large), 1), 4).array

    expected = results(optimized(either.to(CPU), exact=True))
    for found, wanted in zip(results(optimized(either.to(GPU), exact=exact)), expected, strict=True):
        assert wanted.any()
        assert (found != wanted).sum() < (0.005 if exact else 0.05) * np.count_nonzero(wanted)


def test_exact_scores_are_those_of_the_cpu(either, target):
    image, views = either.card.preprocessing.read(first_scan(target), 1).image, draw_views(either.card, 0)
    expected, found = (score_scan(optimized(either.to(device), exact=True), image, views) for device in (CPU, GPU))
    assert (found.cau, found.ceu) == pytest.approx((expected.cau, expected.ceu), rel=2e-3)
    np.testing.assert_allclose(found.embedding, expected.embedding, atol=5e-3)
    np.testing.assert_allclose(found.organs, expected.organs, rtol=0.02, atol=5e-3)


@pytest.mark.parametrize("bfloat16", [True, False])
def test_a_campaign_learns_the_new_organs_and_a_cpu_can_go_on(studies, source, target, truth, monkeypatch, bfloat16):
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda *_: bfloat16)
    campaign = Campaign.init(studies, source=source, labels=LABELS, budget=3, steps=200, warmup_steps=120)
    for count in (1, 2):
        for pick in campaign.next(count):
            campaign.submit(pick.id, truth(pick.id))
        campaign.score()
    assert campaign.train()["pseudo_labeled"] == 9
    dice = []
    for device in ("cuda", "cpu"):
        Campaign.init(studies, device=device).segment(target / "imagesTs", masks := studies.parent / device)
        dice.append(asfosda.evaluate(masks, target / "labelsTs")["new"]["dice"])
    assert dice[0] > 60
    assert dice[1] == pytest.approx(dice[0], abs=2)


@pytest.mark.parametrize("network", ["unet", "swin_unetr"])
def test_every_method_of_a_study_runs(tmp_path, network):
    known = write_phantoms(tmp_path / "source", "source", training=2, shape=SHAPE)
    new = write_phantoms(tmp_path / "target", "target", training=6, test=1, shape=SHAPE)
    options = {"source_labels": KNOWN, "network": network, "methods": "all", "seeds": 1, "steps": 4, "budget": 2}
    rows = asfosda.run_study(known, new, tmp_path / "out", **options)
    assert len(rows) == 15
    assert all(row["steps"] == 4 for row in rows if row["method"] != "source_only")


def test_training_never_waits_for_the_gpu(target, tmp_path):
    model, examples = planned(target, tmp_path)

    def forbid_waiting(done):
        torch.cuda.set_sync_debug_mode("error" if done < 19 else "default")

    try:
        fit(model, Stage("Test", Supervised([examples], True), 20, optimisers=muon), seed=0, on_step=forbid_waiting)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert model.is_finite()


def test_a_run_stopped_on_a_gpu_goes_on_anywhere(target, tmp_path):
    model, examples = planned(target, tmp_path)
    refining.supervised(model, examples, {}, 5, Run(0, tmp_path))
    for device in (CPU, GPU):
        resumed = Model.untrained(model.card, seed=1).to(device)
        fit(
            resumed,
            Stage("Supervised", Supervised([examples]), 6, optimisers=muon),
            seed=0,
            checkpoint=tmp_path / "Supervised.checkpoint",
        )
        weights = [one.network.last_convolution.weight.cpu() for one in (resumed, model)]
        torch.testing.assert_close(*weights, atol=0.01, rtol=0)


def test_short_of_memory_inference_takes_smaller_tiles(source):
    model, image = optimized(load_model(source, GPU)), torch.randn(1, 64, 160, 160)
    whole, needed = peak_of(lambda: predict(model, image).maps.cpu())
    with memory_limited(0.8 * needed):
        tiled = predict(model, image).maps.cpu()
    assert (tiled.argmax(dim=0) == whole.argmax(dim=0)).float().mean() > 0.9
    with memory_limited(1), pytest.raises(AsfosdaError, match="too little free memory"):
        predict(model, image.repeat(1, 4, 1, 1))


def test_short_of_memory_training_takes_one_patch_at_a_time(large, tmp_path):
    model, examples = planned(large, tmp_path)
    batches, stage = [], Stage("Test", Supervised([examples]), 3)
    needed = peak_of(lambda: fit(model, stage, seed=0))[1]
    model.network.module.register_forward_pre_hook(lambda _, inputs: batches.append(len(inputs[0])))
    with memory_limited(0.9 * needed):
        fit(model, stage, seed=0)
    assert batches[-1] == 1
    with memory_limited(0.2 * needed), pytest.raises(AsfosdaError, match="too little free memory"):
        fit(model, stage, seed=0)


def test_torchrun_trains_with_a_process_for_each_gpu(warm):
    where = ["--nproc-per-node=gpu", "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    command = [sys.executable, "-m", "torch.distributed.run", *where, "-m", "asfosda", "train", "--json"]
    on_loopback = os.environ | dict.fromkeys(("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"), team.LOOPBACK)
    done = subprocess.run(
        [*command, warm.workspace.studies], capture_output=True, text=True, env=on_loopback, timeout=170
    )
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["processes"] == torch.cuda.device_count()
