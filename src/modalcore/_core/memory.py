"""Refusal of allocations that cannot fit in memory."""

import functools
from contextlib import suppress
from pathlib import Path

from modalcore.errors import InputError

UNCHECKED_BYTES = 1 << 26
_CGROUP_LIMIT_PATHS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


@functools.cache
def _get_machine_limits() -> dict[str, int]:
    import psutil

    limits = {"installed": psutil.virtual_memory().total}
    for path in _CGROUP_LIMIT_PATHS:
        with suppress(OSError, ValueError):  # absent, or "max"
            limits["that the container's memory limit allows"] = int(Path(path).read_bytes())
    return limits


def _get_process_limits() -> dict[str, int]:
    import psutil

    if not hasattr(psutil, "RLIMIT_AS"):
        return {}
    process = psutil.Process()
    usage = process.memory_info()
    limits = {}
    for name, used_bytes in (("RLIMIT_AS", usage.vms), ("RLIMIT_DATA", usage.data)):
        limit = process.rlimit(getattr(psutil, name))[0]
        if limit != psutil.RLIM_INFINITY:
            description = f"left under the process memory limit of {limit / 1e9:,.1f} GB ({name})"
            limits[description] = limit - used_bytes
    return limits


def check_memory(description: str, n_bytes: float, *, advice: str = "work in smaller batches") -> None:
    """Refuse a size beyond the memory of the machine, the container or the process, before allocating."""
    if n_bytes < UNCHECKED_BYTES:
        return
    limits = _get_machine_limits() | _get_process_limits()
    name = min(limits, key=limits.__getitem__)
    if n_bytes > limits[name]:
        raise InputError(
            f"{description} would need {n_bytes / 1e9:,.1f} GB of the {limits[name] / 1e9:,.1f} GB {name}: "
            f"{advice}"
        )
