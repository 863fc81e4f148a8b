"""What differs between operating systems: the cache folder, the CPU, the cores that we may use, memory and fork."""

import math
import os
import platform
import re
import sys
import threading
from contextlib import AbstractContextManager, suppress
from pathlib import Path


def fork_safe_lock() -> AbstractContextManager[bool]:
    """A module's lock. A fork waits for it, so that no child inherits it held, with the work under it half done."""
    lock = threading.RLock()
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)
    return lock


SETUP = fork_safe_lock()  # Held while kernels are compiled, weights are packed or threads are started.


def user_cache() -> Path | None:
    """npyolo's folder in the user's cache, or None for a user with no home."""
    folder = {
        "win32": os.environ.get("LOCALAPPDATA") or "~/AppData/Local",
        "darwin": "~/Library/Caches",
    }.get(sys.platform, os.environ.get("XDG_CACHE_HOME") or "~/.cache")
    folder = os.path.expanduser(folder)
    return None if folder.startswith("~") else Path(folder, "npyolo")


def cores() -> int:
    """How many CPUs this process may be scheduled on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def default_threads() -> int:
    """The smaller of the affinity and the container's quota. A fraction of a core does not earn a thread."""
    return max(1, int(min(cores(), cpu_quota())))


def cpu_quota(root: Path = Path("/")) -> float:
    """The cores' worth of time that Linux's control groups allow: the tightest limit from ours upward."""
    groups = {Path()}
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            ours = Path(line.split(":", 2)[-1].lstrip("/"))
            groups |= {ours, *ours.parents}
    limits = [math.inf]
    for group in groups:
        version2, version1 = root / "sys/fs/cgroup" / group, root / "sys/fs/cgroup/cpu" / group
        for files in ([version2 / "cpu.max"], [version1 / "cpu.cfs_quota_us", version1 / "cpu.cfs_period_us"]):
            with suppress(OSError, ValueError):  # No such group, or "max".
                quota, period = map(int, " ".join(file.read_text() for file in files).split())
                limits += [quota / period] if quota > 0 else []
    return min(limits)


def cpu_name() -> str:
    """A board's name, or else the CPU's with its family, since a virtual machine's is often vague."""
    with suppress(OSError):
        return Path("/proc/device-tree/model").read_text().strip("\0\n")
    with suppress(OSError):
        facts = dict(re.findall(r"^(.+?)\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE))
        family = "".join(f", {key} {facts[key]}" for key in ("cpu family", "CPU part") if key in facts)
        return f"{facts.get('model name', platform.machine())}{family}"
    return platform.processor() or platform.machine()


def peak_megabytes() -> float | None:
    """The most memory that this process has held. On Linux `ru_maxrss` would count its parent's too."""
    with suppress(OSError, IndexError):
        return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024 / 1e6
    if sys.platform == "darwin":
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    return None
