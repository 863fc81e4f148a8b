"""A tiny network for tests that break things."""

import numpy as np

from npyolo.net.weights import walk

TINY = """\
nc: 3
backbone:
  - [-1, 1, Conv, [8, 3, 2]]
  - [-1, 1, Conv, [16, 3, 2]]
  - [-1, 2, C2f, [16, true]]
  - [-1, 1, Conv, [16, 3, 2]]
  - [-1, 1, SPPF, [16, 5]]
  - [-1, 1, C2PSA, [16]]
head:
  - [-1, 1, nn.Upsample, [None, 2, nearest]]
  - [[-1, 2], 1, Concat, [1]]
  - [[7, 5], 1, Segment, [nc, 4, 8]]
"""


def write(folder, text=TINY, name="tiny.yaml"):
    path = folder / name
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


def part(root, path):
    return dict(walk(root))[path + "."]


def noise(*shape, seed=0):
    return np.random.default_rng(seed).random(shape, np.float32)
