"""Neural-network operators on NumPy arrays, with torch's argument names, on kernels of our own."""

from typing import TYPE_CHECKING

from npyolo_kernels.lazy import on_first_use

__all__ = ["autopad", "batch_norm", "conv2d", "im2col", "max_pool2d", "sigmoid", "silu", "softmax", "upsample_nearest"]

if TYPE_CHECKING:
    from npyolo_kernels.operators import (
        autopad,
        batch_norm,
        conv2d,
        im2col,
        max_pool2d,
        sigmoid,
        silu,
        softmax,
        upsample_nearest,
    )
else:
    __getattr__ = on_first_use(__name__, {"npyolo_kernels.operators": " ".join(__all__)})
