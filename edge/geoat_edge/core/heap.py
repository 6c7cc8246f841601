"""What glibc's allocator does with freed memory. With another C library, these do nothing."""

import ctypes

_libc = ctypes.CDLL(None)
_TRIM_THRESHOLD, _MMAP_THRESHOLD, _ARENA_MAX = -1, -3, -8
_LARGEST_KEPT_BYTES = 32 << 20  # the most that glibc allows


def keep_freed_memory() -> None:
    """Otherwise each window's arrays are fresh pages, whose faults cost more than the work on them.

    All threads then share one heap, so that each can use what another has freed. Call it before they start.
    """
    if mallopt := getattr(_libc, "mallopt", None):
        mallopt(_ARENA_MAX, 1)
        mallopt(_MMAP_THRESHOLD, _LARGEST_KEPT_BYTES)
        mallopt(_TRIM_THRESHOLD, 2 * _LARGEST_KEPT_BYTES)


def release_freed_memory() -> None:
    if trim := getattr(_libc, "malloc_trim", None):
        trim(0)
