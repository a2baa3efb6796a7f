"""Voxel grids. An affine maps voxel indices (i, j, k) to RAS world coordinates in mm, as in NIfTI."""

import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np
from nibabel import affines, orientations

# Headers hold float32 or rounded text, so equal grids differ a little. In voxels:
TOLERANCE = 0.05
MILLIMETRES = {"mm": 1.0, "millimeters": 1.0, "cm": 10.0, "m": 1000.0, "meter": 1000.0, "um": 0.001, "micron": 0.001}
LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])


@dataclass(frozen=True, eq=False)
class NiftiPlacement:
    """How a NIfTI scan is placed. A mask that copies it lies on the scan in every tool, whichever form that reads."""

    fields: dict[str, Any]
    other_affine: np.ndarray
    """The form that the grid does not follow, where the qform and the sform differ."""


@dataclass(frozen=True, eq=False)
class Grid:
    shape: tuple[int, ...]
    affine: np.ndarray
    placement: NiftiPlacement | None = None

    @property
    def spacing(self) -> np.ndarray:
        return affines.voxel_sizes(self.affine)

    @property
    def orientation(self) -> str:
        return "".join(orientations.aff2axcodes(self.affine))

    def holding(self, array: np.ndarray) -> Volume:
        return Volume(array, self.affine, self.placement)

    def __str__(self) -> str:
        spacing = " x ".join(f"{size:.4g}" for size in self.spacing)
        origin = ", ".join(f"{position:.5g}" for position in self.affine[:3, 3])
        return f"{' x '.join(map(str, self.shape))} voxels of {spacing} mm, {self.orientation}, origin ({origin})"


@dataclass(frozen=True, eq=False)
class Volume:
    """A mask, or a scan, which may have its channels as a first axis."""

    array: np.ndarray
    affine: np.ndarray
    placement: NiftiPlacement | None = None

    @property
    def grid(self) -> Grid:
        return Grid(self.array.shape[-3:], self.affine, self.placement)


def itk_affine(header: Any) -> np.ndarray:
    """The affine of a SimpleITK image or reader, whose world is LPS."""
    dimensions = header.GetDimension()
    kept = min(dimensions, 3)
    affine = np.eye(4)
    steps = np.reshape(header.GetDirection(), (dimensions, dimensions)) * header.GetSpacing()
    affine[:kept, :kept] = steps[:kept, :kept]
    affine[:kept, 3] = header.GetOrigin()[:kept]
    return LPS_TO_RAS @ affine


def turn_to(grid: Grid, axes: str) -> np.ndarray:
    """The flips and transposition after which the array's axes point closest to `axes`, such as `RAS`."""
    return orientations.ornt_transform(orientations.io_orientation(grid.affine), orientations.axcodes2ornt(axes))


def turned(grid: Grid, axes: str) -> Grid:
    """The same voxels, indexed along `axes`."""
    turn = turn_to(grid, axes)
    shape = tuple(grid.shape[axis] for axis in np.argsort(turn[:, 0]))
    return Grid(shape, grid.affine @ orientations.inv_ornt_aff(turn, grid.shape))


def to_axes(array: np.ndarray, grid: Grid, axes: str) -> np.ndarray:
    return orientations.apply_orientation(array, turn_to(grid, axes))


def from_axes(array: np.ndarray, grid: Grid, axes: str) -> np.ndarray:
    """The inverse of `to_axes`."""
    turn = orientations.ornt_transform(orientations.axcodes2ornt(axes), orientations.io_orientation(grid.affine))
    return orientations.apply_orientation(array, turn)


def bounding_box(mask: np.ndarray, margin: int = 0) -> tuple[slice, ...]:
    """Around the voxels that are not zero, of which there must be one."""
    used = (np.flatnonzero(mask.any(axis=others)) for others in ((1, 2), (0, 2), (0, 1)))
    return tuple(slice(max(indices[0] - margin, 0), indices[-1] + 1 + margin) for indices in used)


def place(volume: Volume, grid: Grid, *, partial: bool = False) -> np.ndarray | None:
    """The volume's voxels as indexed by `grid`, or None if they are not the same voxels.

    Only the order of the axes may differ, so nothing is interpolated. A `partial` volume may cover a box within the
    grid; the rest is zero.
    """
    # `steps` maps the volume's indices to the grid's. For the same voxels it is a signed permutation plus a whole
    # offset, and an affine map is furthest from that at a corner.
    steps = np.linalg.inv(grid.affine) @ volume.affine
    whole = np.round(steps)
    corners = np.array(list(itertools.product(*((0, size - 1) for size in volume.array.shape))))
    reached = affines.apply_affine(whole, corners).astype(int)
    is_permutation = np.array_equal(whole[:3, :3] @ whole[:3, :3].T, np.eye(3))
    if not is_permutation or np.abs(affines.apply_affine(steps, corners) - reached).max() > TOLERANCE:
        return None
    array = orientations.apply_orientation(volume.array, orientations.io_orientation(whole))
    start, stop = reached.min(axis=0), reached.max(axis=0) + 1
    if (start < 0).any() or (stop > grid.shape).any():
        return None
    if array.shape == grid.shape:
        return array
    return np.pad(array, list(zip(start, grid.shape - stop, strict=True))) if partial else None
