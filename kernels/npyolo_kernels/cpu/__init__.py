"""The CPU backend. Only `compiler` and the `code` package import Numba."""
