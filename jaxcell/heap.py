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
# Set once large buffers no longer cost fresh pages.
keeps_freed_memory = threading.Event()


def keep_freed_memory() -> None:
    """glibc returns each block's buffers to the kernel; getting them back is a third of a run."""
    # An accelerator's buffers are its own, and one heap slows the many threads that compile for it.
    has_accelerator = find_spec("jax_plugins") and os.environ.get("JAX_PLATFORMS") != "cpu"
    if platform.libc_ver()[0] == "glibc" and not has_accelerator:
        trim_threshold, mmap_max, arena_max = -1, -4, -8
        for setting in {arena_max: 1, mmap_max: 0, trim_threshold: -1}.items():
            ctypes.CDLL(None).mallopt(*setting)
        keeps_freed_memory.set()


def use_huge_pages(size: int) -> None:
    """Ask for them where the heap will grow, as NumPy does for its arrays. Nothing is touched."""
    if keeps_freed_memory.is_set():
        libc, length = ctypes.CDLL(None), ctypes.c_size_t(min(size, MAX_HUGE_BYTES))
        libc.valloc.restype = ctypes.c_void_p
        if start := libc.valloc(length):
            libc.madvise(ctypes.c_void_p(start), length, mmap.MADV_HUGEPAGE)
            libc.free(ctypes.c_void_p(start))


def return_freed_memory_near(limit: int) -> None:
    """Kept memory fragments, so that a block's buffer now and then lands on new pages."""
    import psutil

    def watch() -> None:
        process, libc = psutil.Process(), ctypes.CDLL(None)
        while True:
            if (room := limit - process.memory_info().rss) < HEADROOM_BYTES:
                libc.malloc_trim(0)
            time.sleep(SECONDS_BETWEEN_LOOKS * max(1, room / HEADROOM_BYTES))

    if platform.libc_ver()[0] == "glibc":
        threading.Thread(target=watch, daemon=True).start()
