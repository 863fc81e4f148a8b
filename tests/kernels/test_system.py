import math
import sysconfig
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from npyolo_kernels import system
from npyolo_kernels.cpu import target


@pytest.mark.parametrize(
    "files, quota",
    [
        ({}, math.inf),
        ({"sys/fs/cgroup/cpu.max": "max 100000\n"}, math.inf),
        ({"sys/fs/cgroup/cpu.max": "250000 100000\n"}, 2.5),
        ({"sys/fs/cgroup/cpu/cpu.cfs_quota_us": "-1\n", "sys/fs/cgroup/cpu/cpu.cfs_period_us": "100000\n"}, math.inf),
        ({"sys/fs/cgroup/cpu/cpu.cfs_quota_us": "50000\n", "sys/fs/cgroup/cpu/cpu.cfs_period_us": "100000\n"}, 0.5),
        (
            {
                "proc/self/cgroup": "0::/pod/app\n",
                "sys/fs/cgroup/pod/cpu.max": "300000 100000\n",
                "sys/fs/cgroup/pod/app/cpu.max": "800000 100000\n",
            },
            3,
        ),
    ],
)
def test_the_tightest_quota_counts(tmp_path, files, quota):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert system.cpu_quota(tmp_path) == quota


@pytest.mark.parametrize("cores, quota, threads", [(8, math.inf, 8), (8, 2.5, 2), (2, 6, 2), (8, 0.5, 1)])
def test_default_threads_are_the_smaller_of_affinity_and_quota(monkeypatch, cores, quota, threads):
    monkeypatch.setattr(system, "cores", lambda: cores)
    monkeypatch.setattr(system, "cpu_quota", lambda: quota)
    assert system.default_threads() == threads


@pytest.mark.parametrize(
    "system, computer, process, largest, expected",
    [
        ("win32", "ARM64", "win-amd64", 2**63 - 1, "x86_64"),
        ("win32", "ARM64", "win-arm64", 2**63 - 1, "aarch64"),
        ("darwin", "arm64", "macosx-10.13-universal2", 2**63 - 1, "aarch64"),
        ("linux", "aarch64", "linux-aarch64", 2**31 - 1, "32-bit aarch64"),
    ],
)
def test_the_machine_is_that_of_the_process(monkeypatch, system, computer, process, largest, expected):
    monkeypatch.setattr(target, "sys", SimpleNamespace(platform=system, maxsize=largest))
    monkeypatch.setattr(target.platform, "machine", lambda: computer)
    monkeypatch.setattr(sysconfig, "get_platform", lambda: process)
    assert target.host_machine() == expected


@pytest.mark.parametrize("has", [True, False])
def test_without_proc_llvm_says_whether_the_cpu_has_avx_vnni(monkeypatch, has):
    monkeypatch.setattr(target, "Path", Mock(side_effect=FileNotFoundError))
    monkeypatch.setattr("llvmlite.binding.get_host_cpu_features", lambda: {"avxvnni": has})
    assert target._cpu_has.__wrapped__("avx_vnni") is has
