"""The code that talks to a real GPU, against a mock of NVIDIA's driver that keeps its "device" memory on the host."""

import ctypes
import os
import re
import struct

import numpy as np
import pytest

from npyolo import YOLO
from npyolo_kernels import cuda, silu
from tests.kernels.cuda.needs import need_extra


class MockDriver:
    """Each cuName stands for the driver's function, and returns its result or an error status."""

    def __init__(self, status):
        self.status, self.version, self.capability = status, 13000, (8, 7)
        self.depth, self.memory, self.modules, self.graphs, self.launched = 0, {}, [], [], []
        self.parameters = 0

    def cuInit(self, flags):
        pass

    def cuDriverGetVersion(self):
        return self.version

    def cuDeviceGetCount(self):
        return 2

    def cuDeviceGet(self, index):
        return index

    def cuDeviceGetAttribute(self, which, device):
        return {"MAJOR": self.capability[0], "MINOR": self.capability[1], "COUNT": 16}[which.name[-5:]]

    def cuDevicePrimaryCtxRetain(self, device):
        return f"context {device}"

    def cuCtxPushCurrent(self, context):
        self.depth, self.context = self.depth + 1, context

    def cuCtxPopCurrent(self):
        self.depth -= 1

    def cuMemAlloc(self, size):
        assert self.depth and size
        if size > 2**20:
            return self.status.CUDA_ERROR_OUT_OF_MEMORY
        block = ctypes.create_string_buffer(size)
        self.memory[ctypes.addressof(block)] = block
        return ctypes.addressof(block)

    def cuMemFree(self, address):
        assert self.depth
        del self.memory[address]

    def cuMemcpyHtoDAsync(self, to, source, size, stream):
        assert self.depth and size <= len(self.memory[to])
        self.pending = to, source, size

    def cuMemcpyDtoHAsync(self, to, source, size, stream):
        assert self.depth and size <= len(self.memory[source])
        self.pending = to, source, size

    def cuStreamSynchronize(self, stream):
        ctypes.memmove(*self.pending)

    def cuModuleLoadData(self, image):
        assert self.depth and image.startswith(b"\x7fELF")
        self.modules.append(image)
        return image

    def cuModuleGetFunction(self, module, name):
        assert b".text." + name + b"\0" in module
        return 1

    def cuGraphCreate(self, flags):
        return []

    def cuGraphAddKernelNode(self, graph, after, count, node):
        assert after == graph[-1:] and count == len(after)
        addresses = (ctypes.c_void_p * self.parameters).from_address(node.kernelParams)
        sizes = tuple(getattr(node, f"{what}Dim{axis}") for what in ("grid", "block") for axis in "XYZ")
        graph.append((sizes, [ctypes.string_at(address, 8) for address in addresses]))
        return graph[-1]

    def cuGraphInstantiate(self, graph, flags):
        self.graphs.append(list(graph))
        return self.graphs[-1]

    def cuGraphDestroy(self, graph):
        graph.clear()

    def cuGraphLaunch(self, ready, stream):
        assert self.depth
        self.launched += ready

    def cuGraphExecDestroy(self, ready):
        self.graphs.remove(ready)


@pytest.fixture
def mock(monkeypatch, tmp_path):
    need_extra()
    from cuda.bindings import driver

    mock = MockDriver(driver.CUresult)

    def binding(name):
        def call(*arguments):
            result = getattr(mock, name)(*arguments)
            if isinstance(result, driver.CUresult):
                return (result,)
            return (driver.CUresult.CUDA_SUCCESS, *([] if result is None else [result]))

        return call

    for name in vars(MockDriver):
        if name.startswith("cu"):
            monkeypatch.setattr(driver, name, binding(name))
    monkeypatch.setenv("NPYOLO_CACHE", str(tmp_path))
    monkeypatch.setattr(cuda, "_device", cuda._device.__wrapped__)  # So that no other test meets a mock GPU.
    yield mock
    assert mock.depth == 0, "the context was left current"


def test_arrays_go_up_and_come_back_and_are_freed(mock):
    gpu = cuda.backend(1).device
    memory, back = gpu.allocate(6, np.float32), np.zeros(5, np.float32)
    gpu.upload(memory, np.arange(6, dtype=np.float32))
    gpu.download(memory, back)
    assert back.tolist() == [0, 1, 2, 3, 4] and mock.context == "context 1"
    with pytest.raises(MemoryError, match="GPU is out of memory"):
        gpu.allocate(2**20, np.float32)
    del memory
    assert not mock.memory


def test_a_graph_is_a_chain_whose_parameters_are_those_of_the_ptx(mock, capsys):
    from npyolo_kernels.cuda import arguments, compiler, device, layers

    gpu = cuda.backend(0).device
    arena = gpu.allocate(1, np.float32)
    maps = [arguments.Map(*range(first, first + 8)) for first in (-4, 4, 12)]
    launch = device.Launch(layers.copy, (5, 4, 3), (128, 1, 1), (arena, *maps, arguments.Activation(4, 0.25, 0.5, 6.0)))
    types = re.findall(r"\.param \.(\w+) kernel_param", compiler.ptx_for(launch))
    mock.parameters = len(types)
    replay = gpu.record([launch] * 3)
    assert not mock.launched
    replay()
    assert len(mock.launched) == 3 and len(mock.modules) == 1
    for sizes, words in mock.launched:
        formats = [{"u64": "Q", "u32": "i", "f32": "f"}[kind] for kind in types]
        values = [struct.unpack_from(form, word)[0] for form, word in zip(formats, words, strict=True)]
        assert (sizes, values) == ((5, 4, 3, 128, 1, 1), [arena.handle, *range(-4, 20), 4, 0.25, 0.5, 6.0])
    del replay
    assert not mock.graphs

    assert "compiling" in capsys.readouterr().err
    cuda.backend(0).device.record([launch])
    assert mock.modules[1] == mock.modules[0] and "compiling" not in capsys.readouterr().err


def test_a_forked_process_is_told_to_spawn(mock, monkeypatch):
    gpu = cuda.backend(0).device
    with monkeypatch.context() as patch, pytest.raises(OSError, match="spawn"):
        patch.setattr(os, "getpid", lambda: -1)
        gpu.allocate(1, np.float32)


def no_library(flags):
    raise RuntimeError("libcuda.so.1 is not found")


@pytest.mark.parametrize(
    "name, make, words",
    [
        ("cuInit", lambda status: no_library, "needs an NVIDIA driver, and none is installed"),
        ("cuInit", lambda status: lambda _: status.CUDA_ERROR_NO_DEVICE, "needs an NVIDIA GPU"),
        ("cuInit", lambda status: lambda _: status.CUDA_ERROR_SYSTEM_DRIVER_MISMATCH, "start: .*MISMATCH"),
        ("version", lambda status: 12040, "for CUDA 13 .*, not CUDA 12: .*cuda12"),
        ("capability", lambda status: (7, 2), "compute capability 7.2"),
    ],
)
def test_the_error_says_what_is_missing(mock, name, make, words):
    setattr(mock, name, make(mock.status))
    with pytest.raises(OSError, match=words):
        silu(np.ones(3, np.float32), device="cuda")


def test_a_gpu_that_is_not_there(mock):
    with pytest.raises(ValueError, match="no GPU cuda:2: the driver finds 2"):
        YOLO("yolov8n.yaml", device="cuda:2")


def test_without_the_extra(monkeypatch):
    monkeypatch.setattr(cuda, "find_spec", lambda name: None)
    with pytest.raises(ImportError, match=r"npyolo\[cuda\]"):
        YOLO("yolov8n.yaml", device=0)


def test_with_the_extra_for_cuda_12_a_jetsons_driver_will_do(mock, monkeypatch):
    monkeypatch.setattr("npyolo_kernels.cuda.driver.BUILT_FOR", 12)
    mock.version = 12060
    silu(np.ones(3, np.float32), device="cuda")
    assert mock.launched
