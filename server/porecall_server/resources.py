"""The cores and memory that this process may use, which in a container are not the host's."""

import math
import os
from pathlib import Path

import psutil

_CGROUPS = Path("/sys/fs/cgroup")


def _limits(*names: str) -> list[float]:
    """The numbers in our control group's files of these names. Unlimited ones are left out."""
    paths = [_CGROUPS / name for name in names]
    words = [word for path in paths if path.is_file() for word in path.read_text().split()]
    return [float(word) for word in words if word.isdecimal()]


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    match _limits("cpu.max", "cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"):
        case [quota, period]:
            return min(cores or 1, math.ceil(quota / period))
    return cores or 1


def usable_memory_bytes() -> int:
    limits = _limits("memory.max", "memory/memory.limit_in_bytes")
    return int(min([psutil.virtual_memory().total, *limits]))
