"""Neural-network operators on NumPy arrays, with torch's argument names, on kernels of our own."""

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

__all__ = ["autopad", "batch_norm", "conv2d", "im2col", "max_pool2d", "sigmoid", "silu", "softmax", "upsample_nearest"]
