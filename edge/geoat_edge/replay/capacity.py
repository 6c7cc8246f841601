"""How many processes a job is worth, and this machine has room for."""

import contextlib
import math
import os
from collections.abc import Iterator
from pathlib import Path

# A process takes as long to load its model as to tag about ten windows.
WINDOWS_A_PROCESS = 24
MEMORY_SHARE = 0.8

_CGROUPS, _MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
# The limit, the use, and the line of memory.stat for cached files that give way. Version 2, then 1.
_MEMORY_FILES = (
    ("memory.max", "memory.current", "inactive_file"),
    ("memory.high", "memory.current", "inactive_file"),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
)


def processes_for(windows: int, process_bytes: int, threads: int = 1) -> int:
    worth = windows // WINDOWS_A_PROCESS
    if worth < 2:
        return 1
    return max(min(worth, usable_cores() // threads, int(MEMORY_SHARE * free_bytes() / process_bytes)), 1)


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0))
    for group in _groups():
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            with contextlib.suppress(OSError, ValueError):  # no such limit, or `max`
                quota, period = map(int, " ".join((group / name).read_text() for name in names).split())
                if quota > 0:
                    cores = min(cores, math.ceil(quota / period))
    return cores


def free_bytes() -> int:
    import psutil  # a short job never asks

    free = int(psutil.virtual_memory().available)
    for group in _groups():
        for limit, use, cached in _MEMORY_FILES:
            with contextlib.suppress(OSError, ValueError):
                room = int((group / limit).read_text()) - int((group / use).read_text())
                counts = dict(line.split() for line in (group / "memory.stat").read_text().splitlines())
                free = min(free, room + int(counts.get(cached, 0)))
    return free


def _groups() -> Iterator[Path]:
    """This process's control groups and all above them, since any may have a limit."""
    with contextlib.suppress(OSError):
        for line in _MEMBERSHIP.read_text().splitlines():
            _, controllers, name = line.split(":", 2)
            group = Path(name.lstrip("/"))
            yield from (_CGROUPS / controllers / each for each in (group, *group.parents))
