"""How many threads a runtime uses when it is not told."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath


def default_threads(root: Path = Path("/")) -> int:
    """One for each core that this process may run on, within its container's CPU quota."""
    cpus = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1)
    return max(min([len({_core(root, cpu) for cpu in cpus}), *map(math.ceil, _quotas(root))]), 1)


def _core(root: Path, cpu: int) -> str:
    """Names a CPU's core. Two hyperthreads share one set of vector units, so the second adds nothing."""
    with suppress(OSError):
        return (root / f"sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list").read_text()
    return str(cpu)


def _quotas(root: Path) -> Iterator[float]:
    """The limits, in CPUs, of this process's control group and of those above it."""
    try:
        memberships = (root / "proc/self/cgroup").read_text().splitlines()
    except OSError:
        return
    for _, controllers, group in (line.split(":", 2) for line in memberships):
        if controllers and "cpu" not in controllers.split(","):
            continue
        # Version 2 names no controllers. A container may see its own group at the top of the mount.
        mount, files = (
            ("cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"]) if controllers else ("", ["cpu.max"])
        )
        own = PurePosixPath(group.lstrip("/"))
        for folder in (root / "sys/fs/cgroup" / mount / path for path in (own, *own.parents)):
            with suppress(OSError, ValueError):  # no limit is "max" in version 2, and -1 in version 1
                quota, period = map(int, " ".join((folder / file).read_text() for file in files).split())
                if quota > 0:
                    yield quota / period
