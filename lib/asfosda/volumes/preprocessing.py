"""From a scan's own grid to a model's, and back."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import numpy as np
import torch
from pydantic import BaseModel, ConfigDict, Field
from torch import Tensor

from asfosda.store.settings import Orientation
from asfosda.volumes.grid import Grid, Volume, from_axes, to_axes, turn_to, turned
from asfosda.volumes.labels import values_present
from asfosda.volumes.nifti import nifti_slabs
from asfosda.volumes.pipelines.nnunet import NnUNet
from asfosda.volumes.pipelines.prepared import Prepared
from asfosda.volumes.pipelines.resampling import resized_argmax
from asfosda.volumes.pipelines.resizing import SLAB_VOXELS, Resizing
from asfosda.volumes.pipelines.transforms import Transforms
from asfosda.volumes.reading import is_nifti, read_grid, read_scan, reading


@dataclass(frozen=True, eq=False)
class PreparedScan:
    prepared: Prepared
    grid: Grid
    orientation: str

    @property
    def image(self) -> Tensor:
        return self.prepared.image

    def label(self, label: np.ndarray) -> np.ndarray:
        """Each voxel gets the class that covers most of it. Nearest neighbours would shift the label."""
        array = np.array(to_axes(label, self.grid, self.orientation), order="C")
        channels = ((value, torch.from_numpy(array == value).float()) for value in [0, *values_present(array)])
        return resized_argmax(channels, self.prepared.to_model).numpy()

    def on_scan(self, mask: Tensor) -> Volume:
        """A mask that the pipeline has restored, in the scan's own axis order."""
        return self.grid.holding(from_axes(mask.cpu().numpy(), self.grid, self.orientation))


class Preprocessing(BaseModel):
    """What a model expects of its input."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    orientation: Orientation | None
    """Scans are turned to this before the pipeline. With None they go in as stored, whichever way that is."""
    pipeline: Annotated[Resizing | NnUNet | Transforms, Field(discriminator="kind")]

    @property
    def axes(self) -> str:
        """Where the network's axes point."""
        if self.orientation is None:
            raise ValueError("This model's orientation has not been settled.")
        return self.pipeline.axes(self.orientation)

    @property
    def slice_axis(self) -> int:
        """The axis that rotations turn about: head to foot, unless the spacing is clearly thickest along another."""
        spacing = self.pipeline.spacing
        axial = next(axis for axis, code in enumerate(self.axes) if code in "SI")
        return axial if max(spacing) < 1.5 * spacing[axial] else int(np.argmax(spacing))

    @property
    def aspect(self) -> float:
        """Within the slices, the spacing of the rows over that of the columns."""
        rows, columns = np.delete(self.pipeline.spacing, self.slice_axis)
        return float(rows / columns)

    @property
    def flippable_axes(self) -> tuple[int, ...]:
        """Never left and right: mirrored, a left kidney looks like a right one, whatever the classes are called."""
        return tuple(axis for axis, code in enumerate(self.axes) if code not in "LR")

    def prepare(self, scan: Volume) -> PreparedScan:
        """`scan` has its channels first, or only three axes."""
        grid = scan.grid
        orientation = self.orientation or grid.orientation
        channels = scan.array if scan.array.ndim == 4 else scan.array[None]
        views = [to_axes(channel, grid, orientation) for channel in channels]
        return PreparedScan(self.pipeline.prepare(views, turned(grid, orientation).affine), grid, orientation)

    def read(self, path: Path, channels: int, name: str | None = None) -> PreparedScan:
        """`prepare` for a file. A NIfTI file whose slices are the model's is resized as it is unpacked."""
        name = name or path.name
        if isinstance(self.pipeline, Resizing) and channels == 1 and is_nifti(path):
            grid = read_grid(path, name, channels=1)
            orientation = self.orientation or grid.orientation
            (axis, direction), own = turn_to(grid, orientation)[2].astype(int), turned(grid, orientation)
            if axis == 0:
                slabs = (to_axes(slab, grid, orientation)[::direction] for slab in nifti_slabs(path, SLAB_VOXELS))
                with reading(path, name):
                    prepared = self.pipeline.from_slabs([slabs], own.shape, own.affine, backwards=direction < 0)
                return PreparedScan(prepared, grid, orientation)
        return self.prepare(read_scan(path, channels, name))
