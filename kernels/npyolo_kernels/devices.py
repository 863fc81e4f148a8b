"""What users call a device, and the backend that runs steps on it."""

import re

from npyolo_kernels.cpu.backend import CpuBackend
from npyolo_kernels.steps import Backend
from npyolo_kernels.system import cores, default_threads


def device_name(device: object) -> str:
    """One spelling for each device: "cpu", "numpy" or "cuda:N"."""
    name = "cpu" if device is None else str(device).strip().lower() or "cpu"
    if name in ("cpu", "numpy"):
        return name
    if found := re.fullmatch(r"cuda|(?:cuda:)?([0-9]+)", name):
        return f"cuda:{int(found[1] or 0)}"
    raise ValueError(f'npyolo cannot run on device {name!r}: use "cpu", "numpy", or one NVIDIA GPU ("cuda", "cuda:1")')


def backend_for(device: object, threads: int | None = None) -> Backend | None:
    """None stands for the NumPy reference."""
    name = device_name(device)
    if threads is not None and (isinstance(threads, bool) or not isinstance(threads, int) or threads < 1):
        raise ValueError(f"threads must be a whole number from 1 up, or None for all cores, not {threads!r}")
    if name == "numpy":
        return None
    if name == "cpu":
        return CpuBackend(min(threads, cores()) if threads else default_threads())  # At most one for each core.
    from npyolo_kernels.cuda import backend

    return backend(int(name.removeprefix("cuda:")))
