"""The kernels, one family to a file: its arguments, the kernel, and `lower`, which turns a step into a call of it.

A kernel is Python that Numba compiles. It takes its form, its row of arguments `a`, and the chunk to do. It checks
no bounds, allocates nothing and cannot raise. Two chunks of a step never write the same value.

Its words, such as `load` and `fma`, are those of `dialect`. They are bound only when it is compiled, so that these
files import no Numba, and a bundle can lower steps without it.
"""
