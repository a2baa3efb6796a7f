"""Writing files so that a crash leaves either the old content or the new."""

import hashlib
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

STAGING_PREFIX = ".staged-"


@contextmanager
def staged(path: Path) -> Iterator[Path]:
    """A hidden file beside `path`, with the same extension, that is gone when the block ends."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f"{STAGING_PREFIX}{uuid.uuid4().hex}{''.join(path.suffixes[-2:])}")
    try:
        yield temporary
    finally:
        temporary.unlink(missing_ok=True)


def put_in_place(temporary: Path, path: Path) -> None:
    """Rename a finished file to `path`, and wait until both its content and its name are on disk."""
    with temporary.open("r+b") as file:
        os.fsync(file.fileno())
    temporary.replace(path)
    if os.name == "posix":
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """A file to write, which becomes `path` if the block succeeds."""
    with staged(path) as temporary:
        yield temporary
        put_in_place(temporary, path)


def copy(source: Path, destination: Path) -> None:
    with atomic(destination) as temporary:
        shutil.copyfile(source, temporary)


def digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def stamp(status: os.stat_result) -> str:
    """Changes when a file is written, and costs no reading."""
    return f"{status.st_size}:{status.st_mtime_ns}"


def written(stamp: str) -> int:
    """The modification time in a stamp."""
    return int(stamp.partition(":")[2] or 0)
