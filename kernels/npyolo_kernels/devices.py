"""What users call a device, and the backend that runs steps on it."""

import re

from npyolo_kernels.steps import Backend
from npyolo_kernels.system import default_threads


def device_name(device: object) -> str:
    """One spelling for each device: "cpu", "numpy" or "cuda:N"."""
    name = "cpu" if device is None else str(device).strip().lower() or "cpu"
    if name in ("cpu", "numpy"):
        return name
    if found := re.fullmatch(r"cuda|(?:cuda:)?([0-9]+)", name):
        return f"cuda:{int(found[1] or 0)}"
    raise ValueError(f'npyolo cannot run on device {name!r}: use "cpu", "numpy", or one NVIDIA GPU ("cuda", "cuda:1")')


def backend_for(device: object) -> Backend | None:
    """None stands for the NumPy reference. Only the backend that is asked for is imported."""
    name = device_name(device)
    if name == "numpy":
        return None
    if name == "cpu":
        from npyolo_kernels.cpu.backend import CpuBackend

        return CpuBackend(default_threads())
    from npyolo_kernels.cuda import backend

    return backend(int(name.removeprefix("cuda:")))
