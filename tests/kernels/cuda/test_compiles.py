"""The machine code of every kernel, which needs no GPU to make."""

import inspect
import re

import numpy as np
import pytest

from tests.kernels.cuda.cases import CASES, convolution, framed, random_inputs
from tests.kernels.cuda.needs import need_extra


class Recorder:
    """A device that only notes what it is asked to launch."""

    def __init__(self, processors):
        self.processors, self.launches = processors, []

    def allocate(self, count, dtype):
        from npyolo_kernels.cuda.device import Memory

        return Memory(np.dtype(dtype), 0)

    def upload(self, memory, array):
        pass

    def download(self, memory, array):
        array[...] = 0

    def record(self, launches):
        self.launches += launches
        return lambda: None


def launches_of(make, processors, batch=1):
    from npyolo_kernels.cuda.program import CudaBackend

    listed, floats = framed(make)
    device = Recorder(processors)
    CudaBackend(device).prepare(listed, 4 * floats).select(random_inputs(floats, batch), (1, floats), [])
    return device.launches


@pytest.fixture(scope="module")
def launches():
    need_extra()
    makers = [*CASES.values(), lambda arena: convolution(arena, (9, 9), 8, 64)]
    return [launch for make in makers for processors in (1, 132) for launch in launches_of(make, processors)]


def test_the_cases_reach_every_kernel(launches):
    from npyolo_kernels.cuda import attend, convolve, layers

    functions = [f for module in (attend, layers) for f in vars(module).values() if inspect.isfunction(f)]
    plain = {f for f in functions if f.__module__ in (attend.__name__, layers.__name__)}
    assert {launch.kernel for launch in launches} == plain | set(map(convolve.convolve_with, convolve.TILES))


@pytest.mark.parametrize("capability", [(7, 5), (8, 7), (9, 0)], ids=str)
def test_kernels_assemble_with_no_spills_and_no_float64(launches, capability):
    from npyolo_kernels.cuda.compiler import assemble, ptx_for

    variants = {(launch.kernel.__name__, launch.block, ptx_for(launch)) for launch in launches}
    assert len(variants) == len({launch.kernel.__name__ for launch in launches}), "a kernel has two forms"
    for kernel, _, ptx in variants:
        cubin, report = assemble(ptx, capability)
        assert "\n.version 8.0\n" in ptx, "the linker of any CUDA 12 takes it"
        assert cubin.startswith(b"\x7fELF")
        assert "0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads" in report, kernel
        assert not re.findall(r"[1-9][0-9]* bytes spill", report), kernel
        assert not re.findall(r"\.f64|\.local|\bcall\b", ptx), kernel
        if kernel.startswith("convolve"):
            assert {"ld.global.v4.f32", "ld.shared.v4.f32"} <= set(ptx.split())


def test_the_linkers_error_comes_with_its_log():
    need_extra()
    from npyolo_kernels.cuda.compiler import assemble

    with pytest.raises(OSError, match=r"(?s)nvJitLink \d+\.\d+.*ERROR_PTX_COMPILE.*Unsupported \.version 99"):
        assemble(".version 99.0\n.target sm_75\n.address_size 64\n", (7, 5))


@pytest.mark.parametrize("channels", [64, 128, 256])
def test_a_20x20_map_alone_starts_hundreds_of_warps(channels):
    need_extra()
    launch = launches_of(lambda arena: convolution(arena, (20, 20), 128, channels), processors=132)[1]
    assert np.prod(launch.grid) * np.prod(launch.block) // 32 >= 3 * channels
