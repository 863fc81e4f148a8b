"""The kernels: Python that Numba compiles. Start with `conv`, and look up its words in `simd`."""
