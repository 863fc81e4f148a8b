"""The kernels, one family to a file: its row of arguments, the kernel, and `lower`, which turns a step into a call.

A kernel is Python that Numba compiles. It takes its form (what is fixed at compile time, such as its tile), its row of
arguments `a`, and the chunk to do. It checks no bounds, allocates nothing and cannot raise. Two chunks of a step never
write the same value.

Words such as `load` and `fma` are those of `compiling/dialect`. The compiler supplies them, as `calls.kernel` explains.
"""
