"""A setting of the C library that our entry points make for their own process."""

import ctypes
import platform


def keep_freed_memory() -> None:
    """Make glibc reuse the memory of large tensors. Faulting it in anew slows a CPU by a tenth."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3  # from malloc.h
        ctypes.CDLL(None).mallopt(trim_threshold, 2**31 - 1)
        ctypes.CDLL(None).mallopt(mmap_threshold, 2**28)
