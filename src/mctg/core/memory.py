"""Allocator tuning."""

import ctypes
import gc
import mmap
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4
_GLIBC = platform.libc_ver()[0] == "glibc"
_STATM = Path("/proc/self/statm")
_KERNEL_CACHES, _KERNELS_KEPT = ("LRU_CACHE_CAPACITY", "ONEDNN_PRIMITIVE_CACHE_CAPACITY"), "64"


def tune_memory() -> None:
    """Set how the whole process uses memory, which importing mctg never does.

    Glibc is to keep freed blocks. By default each large tensor is mapped afresh, and on a CPU the
    page faults can cost as much as the arithmetic.

    Torch and oneDNN are to keep few kernels. They compile one for each shape of a product, batches
    of text seldom share a shape, and the 1,024 that each would keep cost most of a GiB.
    """
    for name in _KERNEL_CACHES:
        os.environ.setdefault(name, _KERNELS_KEPT)
    if _GLIBC:
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)


def release_freed_memory() -> None:
    """Hand back what is free now. Kept blocks fragment, so without this the heap creeps up."""
    if _GLIBC:
        ctypes.CDLL(None).malloc_trim(0)


def release_garbage() -> None:
    """Call this after a job. Its models hold reference cycles, and would outlive it."""
    gc.collect()
    release_freed_memory()


@contextmanager
def collecting_new_objects_only() -> Iterator[None]:
    """A collection would otherwise spend a third of a second on all that torch has imported."""
    gc.collect()
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()


class CreepGuard:
    """Called after each of many like steps, it keeps memory within 0.5 GiB of what a step needs."""

    def __init__(self) -> None:
        self._steps, self._limit = 0, 0

    def __call__(self) -> None:
        if not _GLIBC or not _STATM.exists():
            return
        resident = int(_STATM.read_text().split()[1]) * mmap.PAGESIZE
        self._steps += 1
        if self._steps <= 2:  # The optimiser's state is in place from the second step.
            self._limit = resident + 2**29
        elif resident > self._limit:
            release_freed_memory()
            self._steps = 0
