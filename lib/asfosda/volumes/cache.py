"""Preprocessed scans on disk, so that memory does not grow with the pool."""

import hashlib
import math
import os
from contextlib import suppress
from pathlib import Path

import numpy as np

from asfosda.store.files import staged
from asfosda.volumes.preprocessing import Preprocessing


class ScanCache:
    """Scans on a model's grid, keyed by content and preprocessing. The folder may be deleted at any time."""

    def __init__(
        self, folder: Path, preprocessing: Preprocessing, channels: int, limit_bytes: float = math.inf
    ) -> None:
        self.folder = folder
        self.preprocessing = preprocessing
        self.channels = channels
        self.limit_bytes = limit_bytes
        self._used = 0
        with suppress(OSError):
            self._shrink_to(limit_bytes)

    def load(self, path: Path, digest: str) -> np.ndarray:
        key = hashlib.sha256(f"{digest} {self.preprocessing.model_dump_json()}".encode()).hexdigest()
        file = self.folder / f"{key}.npy"
        with suppress(OSError, ValueError, EOFError):
            os.utime(file)
            return np.load(file, mmap_mode="c")
        array = self.preprocessing.read(path, self.channels).image.numpy()
        if array.nbytes < self.limit_bytes:
            with suppress(OSError):  # On a full disk, the work goes on without the cache.
                self._store(array, file)
        return array

    def _store(self, array: np.ndarray, file: Path) -> None:
        if self._used + array.nbytes > self.limit_bytes:
            self._shrink_to(0.9 * self.limit_bytes - array.nbytes)
        with staged(file) as temporary:
            np.save(temporary, array)
            temporary.replace(file)
        self._used += file.stat().st_size

    def _shrink_to(self, size: float) -> None:
        """Delete the scans that were used longest ago."""
        files = sorted(((file.stat(), file) for file in self.folder.glob("*.npy")), key=lambda f: f[0].st_mtime_ns)
        self._used = sum(status.st_size for status, _ in files)
        for status, file in files:
            if self._used <= size:
                break
            file.unlink(missing_ok=True)
            self._used -= status.st_size
