import pytest

from npyolo_kernels.cpu.running.memory import Workspaces, aligned


@pytest.fixture(autouse=True)
def poisoned_arena(monkeypatch):
    """Every byte starts as part of a NaN, so reading what this call has not written shows."""

    def take(self, size):
        (block := aligned(size))[:] = 255
        return block

    monkeypatch.setattr(Workspaces, "take", take)
