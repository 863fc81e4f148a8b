"""Hold one map to another, with the limits that suit the precision in which it was computed."""

from dataclasses import dataclass, replace
from functools import partial

from npyolo.arrays import Array
from npyolo.parity.report import LOCAL, Check, Scale, cosine, decibels, noise

RESULTS = ("pixels", "scores", "relative")  # The kinds of `decoded_parts`.


@dataclass(frozen=True)
class Limits:
    """How far the maps of one precision may be from the reference's."""

    local: float  # The largest error of one op alone, as a share of the map's largest value.
    noise: float | None = None  # The accumulated noise. Without one, the limits are `Scale`'s, on the largest error.
    results: float | None = None  # The same, in a decoded result.
    weights: float | None = None  # The largest error of a rounded weight, as a share of the largest weight.
    tolerance: float | None = None

    def with_tolerance(self, tolerance: float | None) -> "Limits":
        """A user's one limit on every relative error, if there is one."""
        return self if tolerance is None else Limits(tolerance, weights=self.weights and tolerance, tolerance=tolerance)

    def scale(self, kind: str) -> Scale:
        """Scores are held to a signal of at least 1, or a picture with nothing in it would be all noise."""
        if self.noise is None:
            return Scale.of(kind, self.tolerance)
        return Scale(partial(noise, least=kind == "scores"), (kind in RESULTS and self.results) or self.noise, 0)

    def __str__(self) -> str:
        weights = f", weights {self.weights:g}" if self.weights else ""
        accumulated = " Accumulated is the noise as a share of the signal." if self.noise else ""
        return f"Limits, as shares of the largest value: local {self.local:g}{weights}.{accumulated}"


# docs/parity.md gives the reasons.
LIMITS = {"float32": Limits(LOCAL), "float16": Limits(5e-3, 0.1), "int8": Limits(0.1, 0.95, results=0.7, weights=0.02)}


def check_map(name: str, kind: str, found: Array, exact: Array, limits: Limits, rounded: Array | None = None) -> Check:
    """One row, with cosine and signal-to-noise ratio. `rounded` is the reference's own result in float32."""
    check = limits.scale(kind).check(name, kind, found, exact, None if limits.noise else rounded)
    if found.shape != exact.shape:
        return replace(check, note=f"its shape is {found.shape}, not {exact.shape}")
    return replace(check, cosine=cosine(found, exact), snr=decibels(noise(found, exact)))
