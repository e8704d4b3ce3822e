"""Tune the C library's allocator, in a process that is all ours."""

import ctypes
import mmap
import os
import platform
import threading
import time
from importlib.util import find_spec

SECONDS_BETWEEN_LOOKS = 0.01
# More than the process can touch between two looks.
HEADROOM_BYTES = 100_000_000
MAX_HUGE_BYTES = 8 << 30


def tune_for_blocks(memory: str | None) -> None:
    """glibc returns each block's buffers to the kernel; getting them back is a third of a run."""
    if platform.libc_ver()[0] != "glibc":
        return
    # An accelerator's buffers are its own, and one heap slows the many threads that compile for it.
    has_accelerator = find_spec("jax_plugins") and os.environ.get("JAX_PLATFORMS") != "cpu"
    trim_threshold, mmap_max, arena_max, libc = -1, -4, -8, ctypes.CDLL(None)
    for setting in () if has_accelerator else ((arena_max, 1), (mmap_max, 0), (trim_threshold, -1)):
        libc.mallopt(*setting)
    from jaxcell.blockwise import Budget

    limit = Budget.of(memory).memory
    if not has_accelerator:
        _use_huge_pages(libc, limit)
    threading.Thread(target=_return_freed_memory_near, args=(libc, limit), daemon=True).start()


def _use_huge_pages(libc: ctypes.CDLL, size: int) -> None:
    """Ask for them where the heap will grow, as NumPy does for its arrays. Nothing is touched."""
    length, libc.valloc.restype = ctypes.c_size_t(min(size, MAX_HUGE_BYTES)), ctypes.c_void_p
    if start := libc.valloc(length):
        libc.madvise(ctypes.c_void_p(start), length, mmap.MADV_HUGEPAGE)
        libc.free(ctypes.c_void_p(start))


def _return_freed_memory_near(libc: ctypes.CDLL, limit: int) -> None:
    """Kept memory fragments, so that a block's buffer now and then lands on new pages."""
    import psutil

    while True:
        if (room := limit - psutil.Process().memory_info().rss) < HEADROOM_BYTES:
            libc.malloc_trim(0)
        time.sleep(SECONDS_BETWEEN_LOOKS * max(1, room / HEADROOM_BYTES))
