"""Every operator in plain NumPy. Read these first: each tuned kernel answers to one of them."""

from npyolo_kernels.reference.boxes import suppress
from npyolo_kernels.reference.layers import (
    activate,
    attention,
    avg_pool,
    batch_norm,
    conv2d,
    conv_transpose2d,
    im2col,
    max_pool2d,
    sigmoid,
    silu,
    softmax,
    upsample_nearest,
)
from npyolo_kernels.reference.pictures import resample, resize

__all__ = [
    "activate",
    "attention",
    "avg_pool",
    "batch_norm",
    "conv2d",
    "conv_transpose2d",
    "im2col",
    "max_pool2d",
    "resample",
    "resize",
    "sigmoid",
    "silu",
    "softmax",
    "suppress",
    "upsample_nearest",
]
