"""The CPU backend. Start with `families.conv`. Only `compiler` and the `dialect` package import Numba."""
