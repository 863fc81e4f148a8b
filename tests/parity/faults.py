"""Kernels with the mistakes that people make."""

import numpy as np

from npyolo_kernels import reference


def zero_padded_pool(x, size, stride, padding):
    padded = np.pad(x, [(0, 0), (0, 0), *((side, side) for side in padding)])
    return reference.max_pool2d(padded, size, stride, (0, 0))


def flipped_at_stride_one(x, weight, bias, stride, *others):
    """A true convolution, where torch's is a correlation."""
    return reference.conv2d(x, weight[..., ::-1, ::-1] if stride == (1, 1) else weight, bias, stride, *others)
