"""Derived files that a node computes once, however many of its workers ask at the same time."""

import math
import os
import shutil
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np
import torch
from filelock import FileLock
from torch import Tensor

from afield.data.locations import cache_folder
from afield.errors import InputError

ROWS_AT_ONCE = 16


def cached_file(name: str, write: Callable[[Path], object]) -> Path:
    """A file in the cache. If it is missing, one process writes it while the others wait."""
    path = cache_folder() / name
    try:
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(f"{path}.lock"):
                if not path.exists():
                    _write_whole(path, write)
    except OSError as error:
        raise InputError(
            f"Cannot write in {path.parent}: {error.strerror}. Point AFIELD_CACHE elsewhere."
        ) from error
    return path


def _write_whole(path: Path, write: Callable[[Path], object]) -> None:
    unfinished = Path(f"{path}.part")
    try:
        write(unfinished)
        with unfinished.open("rb") as written:
            os.fsync(written.fileno())
        unfinished.replace(path)
    finally:
        unfinished.unlink(missing_ok=True)


@dataclass(frozen=True)
class CachedRows:
    """An array, computed a few rows at a time. It is memory-mapped, so workers share one copy."""

    name: str
    shape: tuple[int, ...]
    dtype: type
    compute: Callable[[slice], Tensor]

    @property
    def missing(self) -> bool:
        return not (cache_folder() / self.name).exists()

    def read(self) -> Tensor:
        return _mapped(cached_file(self.name, self._write))

    def _write(self, path: Path) -> None:
        count, needed = self.shape[0], math.prod(self.shape) * np.dtype(self.dtype).itemsize
        if needed > (free := shutil.disk_usage(path.parent).free):
            raise InputError(
                f"Caching {count:,} images takes {needed / 1e9:.1f} GB, and {path.parent} has "
                f"{free / 1e9:.1f} GB free. Point AFIELD_CACHE elsewhere, or lower `size`."
            )
        rows = np.lib.format.open_memmap(path, "w+", self.dtype, self.shape)

        def fill(first: int) -> None:
            some = slice(first, first + ROWS_AT_ONCE)
            rows[some] = self.compute(some).numpy()

        # The node's other workers are waiting for this file, so their cores are idle.
        threads = max(1, (os.cpu_count() or 1) // torch.get_num_threads())
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(fill, range(0, count, ROWS_AT_ONCE)))
        rows.flush()


@lru_cache(maxsize=8)
def _mapped(path: Path) -> Tensor:
    """One tensor for all seeds, so that a GPU holds one copy. Nothing writes to stored rows."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")
        return torch.from_numpy(np.load(path, mmap_mode="r"))
