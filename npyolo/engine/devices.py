"""From what a user calls a device to the runner for it."""

from collections.abc import Callable, Mapping

from npyolo.engine.runner import Runner
from npyolo.net.graph import Array
from npyolo_kernels.devices import device_name

__all__ = ["device_name", "make_runner"]


def make_runner(
    device: object, threads: int | None = None, ops: Mapping[str, Callable[..., Array]] | None = None
) -> Runner:
    """A runner for the device. Only the backend that is asked for is imported."""
    name = device_name(device)
    if threads is not None and (isinstance(threads, bool) or not isinstance(threads, int) or threads < 1):
        raise ValueError(f"threads must be a whole number from 1 up, or None for all cores, not {threads!r}")
    if name == "numpy":
        from npyolo.engine.reference import ReferenceRunner

        return ReferenceRunner(ops)
    if ops:
        raise ValueError(f'ops= replaces functions of the NumPy reference, so it needs device="numpy", not {name!r}')
    if name == "cpu":
        from npyolo.engine.cpu import CpuRunner

        return CpuRunner(threads)
    from npyolo.engine.cuda import CudaRunner

    return CudaRunner(int(name.removeprefix("cuda:")))
