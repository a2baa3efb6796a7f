"""The paper's three tasks, on the public downloads as they are laid out."""

import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from asfosda.errors import NotFoundError
from asfosda.store.classes import BACKGROUND, class_key
from asfosda.volumes.dataset import Dataset, Pair, list_dataset, paired
from asfosda.volumes.formats import stem, without_channel
from asfosda.volumes.labels import by_position

FLARE = ("liver", "kidney", "spleen", "pancreas")
AMOS = (
    *("spleen", "right_kidney", "left_kidney", "gallbladder", "esophagus", "liver", "stomach", "aorta", "postcava"),
    *("pancreas", "right_adrenal_gland", "left_adrenal_gland", "duodenum", "bladder", "prostate_uterus"),
)
FIRST_AMOS_MR = 500
SYNONYMS = {
    "kidney_right": "right_kidney",
    "kidney_left": "left_kidney",
    "gall_bladder": "gallbladder",
    "inferior_vena_cava": "postcava",
    "ivc": "postcava",
}


def flare(folder: Path) -> Dataset:
    """FLARE 2021, whose scans come in several archives named TrainingImg."""
    scans = sorted(folder.glob("**/TrainingImg*/**/[!.]*_0000.nii.gz"))
    masks = {stem(path.name): path for path in sorted(folder.glob("**/TrainingMask*/**/[!.]*.nii.gz"))}
    if not scans:
        raise NotFoundError(f"{folder} is not FLARE 2021: it has no TrainingImg folder of files named *_0000.nii.gz.")
    cases = {without_channel(stem(scan.name)): scan for scan in scans}
    pairs = [
        (
            cases.get(case, folder / "TrainingImg" / f"{case}_0000.nii.gz"),
            masks.get(case, folder / "TrainingMask" / f"{case}.nii.gz"),
        )
        for case in cases | masks
    ]
    return Dataset(folder, by_position(FLARE), pairs, [])


def _amos(folder: Path, renamed: dict[str, str], *, mr: bool) -> Dataset:
    """AMOS 2022, which keeps CT and MR in the same folders. Its validation split is the test split here."""

    def split(name: str) -> list[Pair]:
        pairs = paired(folder / f"images{name}", folder / f"labels{name}")
        numbers = (re.fullmatch(r"amos_(\d+)", stem(image.name)) for image, _ in pairs)
        return [pair for pair, n in zip(pairs, numbers, strict=True) if n and (int(n[1]) >= FIRST_AMOS_MR) == mr]

    if not (training := split("Tr")):
        raise NotFoundError(f"{folder} is not AMOS 2022: imagesTr has no {'MR' if mr else 'CT'} scan named amos_NNNN.")
    return Dataset(folder, by_position([renamed.get(name, name) for name in AMOS]), training, split("Va"))


def amos_ct(folder: Path) -> Dataset:
    return _amos(folder, {"right_kidney": "kidney", "left_kidney": "kidney"}, mr=False)


def amos_mr(folder: Path) -> Dataset:
    return _amos(folder, {"bladder": BACKGROUND, "prostate_uterus": BACKGROUND}, mr=True)


def abdominal_mr(folder: Path) -> Dataset:
    """Any set in the Decathlon layout, with its classes called as in AMOS."""
    data = list_dataset(folder)
    return replace(data, names={value: SYNONYMS.get(class_key(name), name) for value, name in data.names.items()})


Reader = Callable[[Path], Dataset]
TASKS: dict[str | None, tuple[Reader, Reader]] = {
    "spleen-flare": (list_dataset, flare),
    "flare-amos": (flare, amos_ct),
    "mr-amos": (abdominal_mr, amos_mr),
}


def readers(preset: str | None) -> tuple[Reader, Reader]:
    """Of the source and of the target."""
    return TASKS.get(preset, (list_dataset, list_dataset))
