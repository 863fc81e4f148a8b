"""Softmax, and DFL on top of it, one idea a rung: python kernels/study/softmax.py [--small]

YOLOv8 does not predict the distance to a box's side, but 16 logits for it. Their softmax is a probability for
each distance 0, 1, ... 15, and the distance is the expectation. Each rung turns logits (anchors, 4, 16) into
distances (anchors, 4). The limit is the speed of memory.
"""

import math

import numpy as np
from numba import njit

from ladder import Array, Run, Rung, blank, climb, memory_limit, shipped, wants_small
from npyolo_kernels import reference
from npyolo_kernels.steps import Planes, Store, View

BINS = 16
DISTANCES = np.arange(BINS, dtype=np.float32)


def expectation(powers: Array) -> Array:
    probabilities = powers / powers.sum(axis=-1, keepdims=True)
    return np.asarray((probabilities * DISTANCES).sum(axis=-1))


def as_defined(logits: Array) -> Run:
    """Rung 1, which is wrong. Past x = 88.7, e^x is infinite in float32, and infinity over infinity is NaN.

    Logits that are all below -104 give 0 / 0. It passes any test on small numbers, so ours has a large one.
    """

    def run() -> Array:
        with np.errstate(all="ignore"):
            return expectation(np.exp(logits))

    return run


def stable(logits: Array) -> Run:
    """Rung 2. e^(x - m) is e^x / e^m, and e^m cancels in the quotient, so any m gives the same softmax.

    With m the largest logit, the largest power is exactly 1: nothing overflows, and the sum is at least 1.
    """
    return lambda: expectation(np.exp(logits - logits.max(axis=-1, keepdims=True)))


@njit(error_model="numpy")
def expectations(logits: Array, out: Array) -> Array:
    for anchor in range(len(logits)):
        for side in range(4):
            largest = logits[anchor, side, 0]
            for i in range(1, BINS):
                largest = max(largest, logits[anchor, side, i])
            total = weighted = np.float32(0)
            for i in range(BINS):
                power = np.float32(math.exp(logits[anchor, side, i] - largest))
                total += power
                weighted += power * DISTANCES[i]
            out[anchor, side] = weighted / total
    return out


def fused(logits: Array) -> Run:
    """Rung 3. Nobody wants the probabilities: the expectation is sum(i * power) / sum(power).

    So two running sums replace seven passes over memory, and one division replaces sixteen.
    """
    out = blank(len(logits), 4)
    return lambda: expectations(logits, out)


def shipped_kernel(logits: Array) -> Run:
    """Rung 4, `store_planes` in cpu/families/transpose.py: each SIMD lane has a softmax of its own.

    A maximum or a sum along a vector is slow. So it transposes, until a vector holds one bin of many anchors.
    Then rung 3's loop runs on whole vectors, with a polynomial for exp as in silu.py.
    """
    anchors, out = len(logits), blank(4, len(logits))
    store = Store(View.dense(0, 1, anchors, 4 * BINS), Planes(0, 1, anchors, 4, plane=anchors), bins=BINS)
    run = shipped([store], logits, out)
    return lambda: run().T


RUNGS = [
    Rung("as defined: the overflow", as_defined, wrong=True),
    Rung("the stable form", stable),
    Rung("fused with the expectation", fused),
    Rung("the shipped kernel", shipped_kernel),
]


def exact(logits: Array) -> Array:
    return reference.softmax(logits) @ DISTANCES


def case(anchors: int) -> list[Array]:
    logits = 3 * np.random.default_rng(0).standard_normal((anchors, 4, BINS), np.float32)
    logits[0] += 100
    logits[1] -= 200
    return [logits]


def main() -> None:
    cases = [case(37)] + ([] if wants_small(__doc__) else [case(8400)])
    logits = cases[-1][0]
    limit = memory_limit(logits.nbytes + logits.nbytes // BINS)
    climb(f"DFL on {len(logits)} anchors", RUNGS, exact, cases, limit)


if __name__ == "__main__":
    main()
