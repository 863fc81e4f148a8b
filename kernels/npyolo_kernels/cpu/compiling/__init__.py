"""From the kernels' Python to machine code, for this CPU or for a bundle's. Only this folder needs Numba."""
