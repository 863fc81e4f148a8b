"""Self-attention that never stores the pixels x pixels matrix of scores."""

import numpy as np
from numba import cuda

from npyolo_kernels.cuda.arguments import Map
from npyolo_kernels.cuda.primitives import LOWEST, ZERO, Float, Pointer, divide, exp, fma, i32, inlined

QUERIES = 8  # A block's. Each key and value that it reads serves all of them.
THREADS = 64


@inlined
def score(scores: Pointer, arena: Pointer, queries: Pointer, key: int, key_dim: int) -> None:
    """scores[q] = the query at queries[q] . the key at `key`."""
    for q in range(QUERIES):
        scores[q] = ZERO
    for d in range(key_dim):
        value = arena[i32(key + d)]
        for q in range(QUERIES):
            scores[q] = fma(arena[i32(queries[q] + d)], value, scores[q])


def attend(arena: Pointer, src: Map, dst: Map, heads: int, key_dim: int, scale: Float) -> None:
    """dst = softmax(scale * queries . keys) values, for each head.

    Launch:  blocks of THREADS, on a grid of (pixels / QUERIES, pictures, heads * value channels / THREADS).
    Method:  a first pass over the keys finds each query's highest score. In the second, each thread turns
             one key into weights in shared memory, and then sums those keys' values for one channel.
    """
    shared = cuda.shared.array((THREADS, QUERIES), np.float32)
    queries = cuda.local.array(QUERIES, np.int32)
    scores = cuda.local.array(QUERIES, np.float32)
    tops = cuda.local.array(QUERIES, np.float32)
    totals = cuda.local.array(QUERIES, np.float32)
    sums = cuda.local.array(QUERIES, np.float32)

    thread, pixels, value_dim = cuda.threadIdx.x, i32(dst.height * dst.width), divide(dst.channels, heads)[0]
    piece, head = divide(cuda.blockIdx.z, heads)
    channel, first_query = i32(piece * THREADS + thread), i32(cuda.blockIdx.x * QUERIES)
    start = i32(src.offset + cuda.blockIdx.y * src.item + head * (2 * key_dim + value_dim))
    for q in range(QUERIES):
        queries[q] = start + min(first_query + q, pixels - 1) * src.pixel
        tops[q], totals[q], sums[q] = LOWEST, ZERO, ZERO

    for key in range(thread, pixels, THREADS):
        score(scores, arena, queries, i32(start + key * src.pixel + key_dim), key_dim)
        for q in range(QUERIES):
            tops[q] = max(tops[q], scale * scores[q])
    for q in range(QUERIES):
        shared[thread, q] = tops[q]
    cuda.syncthreads()
    for other in range(min(THREADS, pixels)):
        for q in range(QUERIES):
            tops[q] = max(tops[q], shared[other, q])

    for first_key in range(0, pixels, THREADS):
        cuda.syncthreads()
        if first_key + thread < pixels:
            score(scores, arena, queries, i32(start + (first_key + thread) * src.pixel + key_dim), key_dim)
            for q in range(QUERIES):
                shared[thread, q] = exp(scale * scores[q] - tops[q])
        cuda.syncthreads()
        if channel < value_dim:
            for other in range(min(THREADS, pixels - first_key)):
                value = arena[i32(start + (first_key + other) * src.pixel + 2 * key_dim + channel)]
                for q in range(QUERIES):
                    totals[q] += shared[other, q]
                    sums[q] = fma(shared[other, q], value, sums[q])

    out = i32(dst.offset + cuda.blockIdx.y * dst.item + head * value_dim + channel)
    for q in range(QUERIES):
        if channel < value_dim and first_query + q < pixels:
            arena[i32(out + (first_query + q) * dst.pixel)] = sums[q] / totals[q]
