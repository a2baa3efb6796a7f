"""Reading a label by its class names, onto a scan's grid."""

import hashlib
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from nibabel.affines import from_matvec

from asfosda.errors import AsfosdaError
from asfosda.store.classes import MAX_CLASSES, class_key, numbered, values_in
from asfosda.volumes.grid import Grid, Volume, bounding_box, place
from asfosda.volumes.label_info import NOT_CLASSES, names_from_label_info
from asfosda.volumes.masks import read_label_table, read_notes
from asfosda.volumes.reading import is_nifti, itk_reader, read_grid, read_layers, reading

Names = Mapping[int, str]


@dataclass(frozen=True, eq=False)
class Label:
    array: np.ndarray
    """Values 1..n in the order of the classes asked for, on the grid asked for."""
    names: dict[int, str]
    """The class that each value has in the file."""

    @property
    def values(self) -> list[int]:
        return values_present(self.array)

    def digest(self, *context: str) -> str:
        """Equal for labels with equal voxels and `context`, however they were saved."""
        content = hashlib.sha256(repr((self.array.shape, context)).encode())
        content.update(np.ascontiguousarray(self.array.T).data)
        return content.hexdigest()


def by_position(names: Sequence[str]) -> dict[int, str]:
    return dict(enumerate(names, start=1))


def values_present(array: np.ndarray) -> list[int]:
    """The foreground values in a mask."""
    flat = array.ravel("K")  # As it lies in memory. Any other order takes ten times as long.
    return np.flatnonzero(np.bincount(flat[flat > 0])).tolist()


def own_names(path: Path, name: str | None = None) -> dict[int, str]:
    """The class names that a NIfTI file carries itself: in our note, or in the label table of TotalSegmentator."""
    return by_position(read_notes(path, name).get("classes", [])) or read_label_table(path, name)


def read_label(
    path: Path,
    grid: Grid,
    classes: Sequence[str],
    *,
    names: Names | None = None,
    label_info: Any = None,
    drop_others: bool = False,
    name: str | None = None,
) -> Label:
    """Read the label of a scan with `grid`.

    Values are named by the first of these that exists: Slicer's segment list in the file, a client's `label_info`,
    `names`, the names in a NIfTI header, `classes` in order. A named class outside `classes` is an error, or background
    with `drop_others`. Errors call the file `name`.
    """
    name = name or path.name
    segments = _slicer_segments(path, name)
    own_grid = read_grid(path, name, channels=None if segments else 1)
    layers = read_layers(path, own_grid, name)
    if label_info and not segments:
        names = names_from_label_info(label_info, layers[0], classes)
    named = segments or {0: dict(names or own_names(path, name) or by_position(classes))}
    merged = np.zeros(own_grid.shape, np.uint8, order="F")
    for index, layer in enumerate(layers):
        values = _renumber(layer, named.get(index, {}), classes, drop_others, name)
        if index:
            refuse_overlap(merged, values, classes, name)
        np.maximum(merged, values, out=merged)
    array = _segments_on(own_grid.holding(merged), grid) if segments else place(own_grid.holding(merged), grid)
    if array is None and grid.placement:  # A tool that reads the scan's other form.
        array = place(own_grid.holding(merged), Grid(grid.shape, grid.placement.other_affine))
    if array is None and own_grid.placement:  # A file whose sform has a gantry tilt, which its qform cannot.
        array = place(Volume(merged, own_grid.placement.other_affine), grid)
    if array is None:
        raise AsfosdaError(
            f"{name} is on another grid than its scan: it has {own_grid}, and the scan has {grid}. "
            "Check that it belongs to this case, and export it with the scan as its reference."
        )
    return Label(array, by_position([n for layer in named.values() for n in layer.values()]) if segments else named[0])


def _segments_on(segments: Volume, grid: Grid) -> np.ndarray | None:
    """Slicer's extent is arbitrary: cropped, wider than the scan, or one voxel when nothing is drawn."""
    if not segments.array.any():
        return np.zeros(grid.shape, np.uint8)
    box = bounding_box(segments.array)
    affine = segments.affine @ from_matvec(np.eye(3), [side.start for side in box])
    return place(Volume(segments.array[box], affine), grid, partial=True)


def _slicer_segments(path: Path, name: str) -> dict[int, dict[int, str]]:
    """The names by layer and value in a segmentation saved by Slicer, whatever its extension says."""
    if is_nifti(path) or path.is_dir():
        return {}
    layers: dict[int, dict[int, str]] = {}
    with reading(path, name):
        reader = itk_reader(path)
        header = {key: reader.GetMetaData(key) for key in reader.GetMetaDataKeys()}
        for index in itertools.takewhile(lambda index: f"Segment{index}_Name" in header, itertools.count()):
            # Slicer before 4.11 wrote neither field, and gave each segment its own layer.
            layer = int(header.get(f"Segment{index}_Layer", index))
            value = int(header.get(f"Segment{index}_LabelValue", 1))
            layers.setdefault(layer, {})[value] = header[f"Segment{index}_Name"]
    return layers


def _renumber(layer: np.ndarray, names: Names, classes: Sequence[str], drop_others: bool, name: str) -> np.ndarray:
    result = np.zeros(layer.shape, np.uint8, order="F")
    foreground = layer.T != 0  # Transposed, files are walked in the order of their bytes.
    found = np.unique(drawn := layer.T[foreground])
    whole = np.rint(found.astype(float))
    fractions = found[~(np.abs(found - whole) < 1e-3)]
    if len(fractions) or len(found) > 4 * MAX_CLASSES:
        example = f"{fractions[0]:g}" if len(fractions) else f"{len(found)} different values"
        raise AsfosdaError(f"{name} holds {example}, so it is not a label map. Submit whole class numbers.")
    table = [_class_value(int(value), names, classes, drop_others, name) if value else 0 for value in whole]
    result.T[foreground] = np.array(table, np.uint8)[np.searchsorted(found, drawn)]
    return result


def _class_value(value: int, names: Names, classes: Sequence[str], drop_others: bool, name: str) -> int:
    if value not in names:
        listed = ", ".join(f"{known} {names[known]}" for known in sorted(names))
        raise AsfosdaError(
            f"{name} holds label value {value}, but the classes are {listed}. Name it with --labels or remove it."
        )
    (result,) = values_in(classes, [names[value]])
    if not result and not drop_others and class_key(names[value]) not in NOT_CLASSES:
        raise AsfosdaError(
            f"{name} holds the class {names[value]!r}, but the classes are {numbered(classes)}. Rename or remove it."
        )
    return result


def refuse_overlap(first: np.ndarray, second: np.ndarray, classes: Sequence[str], name: str) -> None:
    clash = (first > 0) & (second > 0) & (first != second)
    if clash.any():
        one, other = classes[first[clash][0] - 1], classes[second[clash][0] - 1]
        raise AsfosdaError(
            f"{name} has overlapping segments, such as {one!r} and {other!r}, in {clash.sum():,} voxels. "
            "Give each voxel one class."
        )
