"""Which files are volumes, and finding them in a folder."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path

EXTENSIONS = (".nii.gz", ".nii", ".seg.nrrd", ".nrrd", ".mha")
SEGMENTATION = ".seg.nrrd"


def extension(name: str) -> str:
    """The volume extension that a file name ends with, in lower case, or an empty string."""
    return next((known for known in EXTENSIONS if name.lower().endswith(known)), "")


def stem(name: str) -> str:
    return name[: len(name) - len(extension(name))]


def find_volumes(folder: Path, skip: Callable[[str], bool] = lambda _: False) -> dict[str, os.stat_result]:
    """Every volume under `folder`, by its relative path with forward slashes. Hidden files and folders are left out.

    `skip` is asked about the relative path of each subfolder.
    """
    return dict(_walk(str(folder), "", skip, set())) if folder.is_dir() else {}


def _walk(
    folder: str, prefix: str, skip: Callable[[str], bool], seen: set[str]
) -> Iterator[tuple[str, os.stat_result]]:
    real = os.path.realpath(folder)
    if real in seen:  # A link back to a folder that is already listed.
        return
    seen.add(real)
    with os.scandir(folder) as listing:
        entries = sorted(listing, key=lambda entry: entry.name)
    for entry in entries:
        name = prefix + entry.name
        try:
            if entry.name.startswith("."):
                continue
            if entry.is_dir():
                if not skip(name):
                    yield from _walk(entry.path, f"{name}/", skip, seen)
            elif extension(name):
                yield name, entry.stat()
        except (FileNotFoundError, PermissionError):  # Removed meanwhile, a dangling link, or lost+found.
            continue
