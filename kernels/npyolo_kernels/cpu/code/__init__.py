"""The kernels: Python that Numba compiles. Start with `conv`, and look up its words in `simd` and `memory`.

A kernel's parameters are, in this order: constants that `catalogue` fixes at compile time, such as its tile;
its arguments, which must be named `a` and annotated with their class in `arguments`; and the chunk to do.
Kernels check no bounds, allocate nothing and cannot raise. Two chunks of a step never write the same value.
"""
