"""The baseline: the same jobs as a competent MONAI user would write them, with the same weights, views and spacing."""

import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from monai import transforms
from monai.data import CacheDataset, MetaTensor, ThreadDataLoader
from monai.inferers import sliding_window_inference
from monai.losses import DiceCELoss
from torch import Tensor, nn

from asfosda.inference.views import draw_views
from asfosda.models.hardware import find_hardware
from asfosda.models.model import Model, load_model
from asfosda.query.uncertainty import cau_and_ceu, unknown_channels

PAIR = ("image", "label")


def load(file: Path) -> Model:
    """The network as MONAI builds it, without our choice of kernels and memory layout."""
    model = load_model(file, find_hardware().device)
    model.network.module.to(memory_format=torch.contiguous_format)
    for layer in model.network.module.modules():
        if type(layer).__module__.startswith("asfosda"):
            layer.__class__ = type(layer).__base__  # type: ignore[assignment]
    return model


def oriented(model: Model, keys: Sequence[str] = ("image",)) -> list[Any]:
    codes = (("L", "R"), ("P", "A"), ("I", "S"))
    turn = transforms.Orientationd(keys, model.card.preprocessing.axes, labels=codes)
    return [transforms.LoadImaged(keys, ensure_channel_first=True), turn]


def spaced(model: Model, case: Any) -> Any:
    """As the model was trained: an imported one with `Spacing`, and ours with averaging, which is also quicker."""
    keys, pipeline = [key for key in PAIR if key in case], model.card.preprocessing.pipeline
    if pipeline.kind != "resizing":
        return transforms.Spacingd(keys, pipeline.spacing, mode=("bilinear", "nearest")[: len(keys)], dtype="f4")(case)
    shape = np.round(np.asarray(case["image"].pixdim) * case["image"].shape[1:] / pipeline.spacing).astype(int)
    return transforms.Resized(keys, shape.tolist(), mode=("area", "nearest-exact")[: len(keys)])(case)


class Spaced(transforms.Transform):
    """`CacheDataset` caches only what a `Transform` gives."""

    def __init__(self, model: Model) -> None:
        self.model = model

    def __call__(self, data: Any) -> Any:
        return spaced(self.model, data)


def autocast(model: Model) -> torch.autocast:
    return torch.autocast(model.device.type, enabled=model.device.type == "cuda")


@torch.inference_mode()
def logits(model: Model, image: Tensor) -> Tensor:
    with autocast(model):
        return sliding_window_inference(image[None], model.card.patch, 4, model.network.module, 0.25, "gaussian")[0]


def normalised(model: Model, image: Any) -> Tensor:
    return transforms.NormalizeIntensity()(image).as_tensor().to(model.device)  # type: ignore[union-attr]


def score(file: Path, scans: Sequence[Path]) -> list[tuple[float, float]]:
    """CAU and CEU of each scan. The embedding comes from the same passes at no cost, so it is left out."""
    model = load(file)
    read, unknown, views = transforms.Compose(oriented(model)), unknown_channels(model.card), draw_views(model.card, 0)

    def measure(image: Tensor, view: Any) -> tuple[Tensor, Tensor, Tensor]:
        outputs = logits(model, view.apply(image)).float()
        log_p = outputs.log_softmax(0)[unknown]
        maps, in_view = view.invert(torch.stack([-(log_p.exp() * log_p).sum(0), -outputs[unknown].logsumexp(0)]))
        return maps[0], maps[1], in_view

    images = (normalised(model, spaced(model, read({"image": scan}))["image"]) for scan in scans)
    return [cau_and_ceu(measure(image, view) for view in views) for image in images]


def segment(model: Model, scans: Sequence[Path], out: Path, *, nearest: bool = False) -> None:
    """With `nearest`, the argmax comes before the resampling, which is quicker and gives blockier masks."""
    read = transforms.Compose(oriented(model))
    turn_back = transforms.Invertd("pred", read, "image")
    save = transforms.SaveImage(out, "", separate_folder=False, output_dtype=np.uint8, print_log=False)
    for scan in scans:
        case = read({"image": scan})
        whole, image = case["image"], spaced(model, case)["image"]
        outputs = logits(model, normalised(model, image)).float()
        maps = outputs.max(0, keepdim=True).indices.float() if nearest else outputs.softmax(0)
        if model.card.preprocessing.pipeline.kind == "resizing":
            restore = transforms.Resize(whole.shape[1:], mode="nearest-exact" if nearest else "trilinear")
        else:
            restore = partial(
                transforms.ResampleToMatch("nearest" if nearest else "bilinear", dtype="f4"), img_dst=whole
            )  # type: ignore[assignment]
        maps = restore(MetaTensor(maps, image.affine)).as_tensor()  # type: ignore[attr-defined]
        mask = maps if nearest else maps.max(0, keepdim=True).indices
        save(turn_back(case | {"pred": MetaTensor(mask.to("cpu", torch.uint8), meta=whole.meta)})["pred"])


def train(model: Model, cases: Sequence[tuple[Path, Path]], steps: int, seed: int) -> float:
    """Train in place, with augmentation like ours. Returns the seconds that the steps took, without the caching."""
    card, classes = model.card, len(model.card.classes) + 1
    turn = [np.pi / 6 * (axis == card.preprocessing.slice_axis) for axis in range(3)]
    pipeline = transforms.Compose(
        [
            *oriented(model, PAIR),
            Spaced(model),
            transforms.NormalizeIntensityd("image"),
            transforms.SpatialPadd(PAIR, card.patch),
            transforms.ClassesToIndicesd("label", num_classes=classes, max_samples_per_class=10_000),
            transforms.EnsureTyped(PAIR, track_meta=False, device=model.device),
            transforms.RandCropByLabelClassesd(
                PAIR,
                "label",
                card.patch,
                [classes - 1.0] + [1.0] * (classes - 1),
                indices_key="label_cls_indices",
                warn=False,
            ),
            transforms.RandAffined(
                PAIR,
                card.patch,
                0.7,
                turn,
                scale_range=[0.25 * (not angle) for angle in map(bool, turn)],
                mode=("bilinear", "nearest"),
                padding_mode="zeros",
                cache_grid=True,
                device=model.device,
            ),
            *(transforms.RandFlipd(PAIR, 0.1, axis) for axis in card.preprocessing.flippable_axes),
            transforms.RandAdjustContrastd("image", 0.3, (0.67, 1.5)),
            transforms.RandScaleIntensityd("image", 0.25, 1.0),
            transforms.RandShiftIntensityd("image", 0.2, prob=1.0),
            transforms.RandGaussianNoised("image", 0.3),
        ]
    ).set_random_state(seed)
    torch.manual_seed(seed)
    data = CacheDataset(
        [dict(zip(PAIR, case, strict=True)) for case in cases], pipeline, copy_cache=False, progress=False
    )
    sampler = torch.utils.data.RandomSampler(data, replacement=True, num_samples=2 * steps)
    module, loss = model.network.module.train(), DiceCELoss(False, to_onehot_y=True, softmax=True, batch=True)
    optimizer = torch.optim.AdamW(module.parameters(), 1e-3)
    schedule = torch.optim.lr_scheduler.PolynomialLR(optimizer, steps, 0.9)
    scaler = torch.amp.GradScaler(model.device.type, enabled=model.device.type == "cuda")
    started = time.perf_counter()
    for batch in ThreadDataLoader(data, batch_size=2, sampler=sampler):
        optimizer.zero_grad()
        with autocast(model):
            value = loss(module(batch["image"]), batch["label"])
        scaler.scale(value).backward()
        scaler.unscale_(optimizer)
        nn.utils.clip_grad_norm_(module.parameters(), 12)
        scaler.step(optimizer)
        scaler.update()
        schedule.step()
    value.item()  # Waits for a GPU.
    module.eval()
    return time.perf_counter() - started
