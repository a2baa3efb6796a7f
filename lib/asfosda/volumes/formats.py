"""Which files are volumes, which files make up one scan, and finding them in a folder."""

import hashlib
import os
import re
import unicodedata
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from asfosda.store import files

SEGMENTATION = ".seg.nrrd"
EXTENSIONS = (".nii.gz", ".nii", SEGMENTATION, ".nrrd", ".mha")
"""Formats that are one file."""
DETACHED = (".mhd", ".nhdr")
"""Headers whose voxels are in a file beside them."""
NOT_DICOM = re.compile(r"(?i)^dicomdir$|\.(txt|md|json|xml|csv|pdf|html?|jpe?g|png|gif|bmp|db|ini|log|z?raw|gz|zip)$")
CHANNEL = re.compile(r"(.*)_(\d{4})")
"""nnU-Net's layout has one file for each channel, from case_0000 on."""
LABEL_FOLDERS = ("labels", "labelsTr", "labelsTs")
MAX_HEADER_BYTES = 1_000_000

Skip = Callable[[str], bool]


def extension(name: str) -> str:
    """The volume extension that a file name ends with, in lower case, or an empty string."""
    lowered = name.lower()
    return next((known for known in (*EXTENSIONS, *DETACHED) if lowered.endswith(known)), "")


def stem(name: str) -> str:
    """Without the extension, and with accents composed: macOS stores them apart from their letters."""
    return unicodedata.normalize("NFC", name[: len(name) - len(extension(name))])


def without_channel(case: str) -> str:
    return case.removesuffix("_0000")


def is_dicom(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(132)[128:] == b"DICM"


def _could_be_dicom(name: str) -> bool:
    return not name.startswith(".") and not extension(name) and not NOT_DICOM.search(name)


def data_file(path: Path) -> str | None:
    """Where a NRRD or MetaImage header says that its voxels are, or None if they follow it in the same file."""
    with path.open("rb") as file:
        start = file.read(MAX_HEADER_BYTES)
    is_meta = extension(path.name) in (".mha", ".mhd")
    end = re.search(rb"ElementDataFile[^\n]*(\n|$)" if is_meta else rb"\n\r?\n", start)
    if not end and (is_meta or len(start) == MAX_HEADER_BYTES):
        raise ValueError(f"it has no {'MetaImage' if is_meta else 'NRRD'} header")
    field = rb"ElementDataFile[\s=:]*([^\r\n]*)" if is_meta else rb"(?i)[\r\n]\s*data ?file\s*:\s*([^\r\n]*)"
    named = re.search(field, start[: end.end()] if end else start)
    name = named and os.fsdecode(named[1]).strip()
    return None if is_meta and name in ("LOCAL", "Local", "local") else name


def channel_files(path: Path, channels: int) -> list[Path]:
    """The file of each channel or, where they are not apart, the one that holds them all."""
    base = path.name[: len(path.name) - len(extension(path.name))]
    if channels == 1 or not base.endswith("_0000"):
        return [path]
    others = [path.with_name(f"{base[:-4]}{index:04d}{path.name[len(base) :]}") for index in range(channels)]
    return others if any(other.exists() for other in others[1:]) else [path]


def scan_files(path: Path, channels: int = 1) -> list[Path]:
    """Every file that a scan is read from."""
    if path.is_dir():
        return sorted(file for file in path.iterdir() if _could_be_dicom(file.name) and file.is_file())
    parts = [part for part in channel_files(path, channels) if part == path or part.exists()]
    if extension(path.name) in DETACHED:
        with suppress(ValueError):  # Reading the scan will say what is wrong with its header.
            parts += [data for part in parts if (data := part.with_name(data_file(part) or part.name)).is_file()]
    return parts


def scan_stamp(path: Path, channels: int = 1) -> str:
    return _joined([files.stamp(file.stat()) for file in scan_files(path, channels)])


def scan_digest(path: Path, channels: int = 1) -> str:
    """The SHA-256 of a scan that is one file, and a digest of those of its files otherwise."""
    digests = [files.digest(file) for file in scan_files(path, channels) if not path.is_dir() or is_dicom(file)]
    return _joined(sorted(digests) if path.is_dir() else digests)


def _joined(parts: list[str]) -> str:
    return parts[0] if len(parts) == 1 else hashlib.sha256(" ".join(parts).encode()).hexdigest()


def find_volumes(folder: Path) -> dict[str, os.stat_result]:
    """Every volume file under `folder`, by its relative path with forward slashes. Hidden ones are left out."""
    return {name: status for name, status in _walk(str(folder), "", lambda _: False, set()) if status}


def find_scans(folder: Path, channels: int = 1, skip: Skip = lambda _: False) -> dict[str, str]:
    """The stamp of every scan under `folder`, DICOM series included. `skip` is asked about each subfolder's path."""
    found = dict(_walk(str(folder), "", lambda name: name.rpartition("/")[2] in LABEL_FOLDERS or skip(name), set()))
    stamps = {}
    for name, status in found.items():
        suffix = extension(name)
        channel = CHANNEL.fullmatch(name[: len(name) - len(suffix)]) if channels > 1 else None
        if suffix == SEGMENTATION or (
            channel and int(channel[2]) and f"{channel[1]}_0000{name[channel.end() :]}" in found
        ):
            continue
        try:
            is_plain = status and not channel and suffix not in DETACHED
            stamps[name] = files.stamp(status) if status and is_plain else scan_stamp(folder / name, channels)
        except OSError:  # It is being removed, or cannot be opened. Reading it will say which.
            stamps[name] = "unknown"
    return stamps


def _walk(folder: str, prefix: str, skip: Skip, seen: set[str]) -> Iterator[tuple[str, os.stat_result | None]]:
    """Volume files with their status, and folders of DICOM files with None."""
    real = os.path.realpath(folder)
    if real in seen or not Path(real).is_dir():  # A link may lead back to a folder that is already listed.
        return
    seen.add(real)
    with os.scandir(folder) as listing:
        entries = sorted((entry for entry in listing if not entry.name.startswith(".")), key=lambda entry: entry.name)
    is_series = False
    for entry in entries:
        name = prefix + entry.name
        try:
            if entry.is_dir():
                if not skip(name):
                    yield from _walk(entry.path, f"{name}/", skip, seen)
            elif extension(name):
                yield name, entry.stat()
            elif not is_series and _could_be_dicom(entry.name) and entry.is_file() and is_dicom(Path(entry.path)):
                is_series = True
                yield prefix.removesuffix("/") or ".", None
        except FileNotFoundError, PermissionError:  # Removed meanwhile, a dangling link, or lost+found.
            continue
