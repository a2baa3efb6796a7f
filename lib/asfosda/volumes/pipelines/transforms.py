"""The pipeline of a model from MONAI: its own transforms, run and inverted by MONAI itself."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch
from monai import transforms
from monai.data import MetaTensor
from torch import Tensor

from .prepared import Prepared, as_tensor, finite
from .resampling import resized_argmax
from .restoring import planes, winner

SUPPORTED = (
    "Orientation",
    "Spacing",
    "Resize",
    "CropForeground",
    "SpatialPad",
    "DivisiblePad",
    "ClipIntensityPercentiles",
    "GaussianSmooth",
    "NormalizeIntensity",
    "ScaleIntensity",
    "ScaleIntensityRange",
    "ScaleIntensityRangePercentiles",
    "ShiftIntensity",
    "ThresholdIntensity",
)


@dataclass(frozen=True)
class Transforms:
    steps: tuple[dict[str, Any], ...]
    """The `name` of each transform, and its arguments."""
    restore: Literal["probabilities", "logits", "classes"] = "probabilities"
    """What is resampled to the scan's grid: the first two linearly, the last by nearest neighbour."""
    kind: Literal["transforms"] = "transforms"

    def __post_init__(self) -> None:
        self._compose()

    def _compose(self) -> transforms.Compose:
        built = []
        for step in self.steps:
            arguments = dict(step)
            name = arguments.pop("name", None)
            if name not in SUPPORTED:
                raise ValueError(f"it uses the transform {name}, and only these are supported: {', '.join(SUPPORTED)}")
            if name == "CropForeground":
                arguments["source_key"] = "image"
            if name == "Orientation":
                arguments["labels"] = (("L", "R"), ("P", "A"), ("I", "S"))
            try:
                built.append(getattr(transforms, f"{name}d")(keys="image", **arguments))
            except TypeError as error:
                raise ValueError(str(error)) from None
        return transforms.Compose(built)

    def _last(self, name: str, argument: str, default: Any) -> Any:
        return next((step[argument] for step in reversed(self.steps) if step["name"] == name), default)

    def axes(self, orientation: str) -> str:
        return self._last("Orientation", "axcodes", orientation)

    @property
    def spacing(self) -> tuple[float, ...]:
        """Nominal where the model keeps a scan's own."""
        return tuple(size if size > 0 else 1.0 for size in np.broadcast_to(self._last("Spacing", "pixdim", 1.0), 3))

    def prepare(self, channels: Sequence[np.ndarray], affine: np.ndarray) -> Prepared:
        compose = self._compose()
        image = compose(
            {
                "image": MetaTensor(
                    torch.stack([as_tensor(finite(one)) for one in channels]), affine=torch.tensor(affine)
                )
            }
        )["image"]
        # Only geometry is undone. MONAI 1.6.2 would also undo NormalizeIntensity, and so rescale the class numbers.
        geometry = transforms.Compose([step for step in compose.transforms if "Intensity" not in type(step).__name__])
        image.applied_operations = [done for done in image.applied_operations if "Intensity" not in done["class"]]
        invert = transforms.Invertd("map", geometry, orig_keys="image", nearest_interp=self.restore == "classes")

        def to_scan(plane: Tensor) -> Tensor:
            return invert({"image": image, "map": MetaTensor(plane[None].float().cpu())})["map"].as_tensor()[0]

        def to_model(plane: Tensor) -> Tensor:
            resample = transforms.SpatialResample(padding_mode="zeros", dtype=np.float32)
            return resample(
                MetaTensor(plane[None], affine=torch.tensor(affine)), image.affine, image.shape[1:]
            ).as_tensor()[0]  # type: ignore[attr-defined]

        def winners(listed: Tensor) -> Tensor:
            if self.restore == "classes":
                return to_scan(winner(listed)).round().to(torch.uint8)
            return resized_argmax(planes(listed.cpu(), probabilities=self.restore == "probabilities"), to_scan)

        return Prepared(image.as_tensor().float(), to_model, winners)
