"""Optional programs and packages."""

import os

import pytest


def need(present, what):
    """Skip the test, or the module, without it. In CI, fail."""
    if not present:
        if os.environ.get("NPYOLO_REQUIRE_ALL"):
            pytest.fail(f"needs {what}")
        pytest.skip(f"needs {what}", allow_module_level=True)
