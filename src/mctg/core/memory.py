"""Allocator tuning."""

import ctypes
import platform

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4
_GLIBC = platform.libc_ver()[0] == "glibc"


def reuse_freed_memory() -> None:
    """Have glibc keep freed blocks instead of handing them back to the kernel.

    By default each large tensor is mapped afresh, and on a CPU the page faults can cost as much
    as the arithmetic. The setting is process-wide, so importing mctg never makes it.
    """
    if _GLIBC:
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)


def release_freed_memory() -> None:
    """Hand back what is free now. Kept blocks fragment, so without this the heap creeps up."""
    if _GLIBC:
        ctypes.CDLL(None).malloc_trim(0)
