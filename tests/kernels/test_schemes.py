from functools import reduce

import numpy as np
import pytest

from npyolo_kernels.cpu.schemes import SCHEMES


@pytest.mark.parametrize("scheme", SCHEMES.values(), ids=SCHEMES)
def test_the_matrices_compute_a_correlation(scheme):
    bt, g, at = (
        reduce(np.matmul, product[::-1], np.eye(len(product[-1])))
        for product in (scheme.inputs, scheme.weights, scheme.outputs)
    )
    rng = np.random.default_rng(0)
    inputs, taps = rng.standard_normal(scheme.patch), rng.standard_normal(3)
    repeated = np.minimum(np.arange(scheme.patch), scheme.distinct - 1)
    np.testing.assert_allclose(
        at @ ((g @ taps)[repeated] * (bt @ inputs)),
        np.sqrt(scheme.multiple) * np.correlate(inputs, taps)[:: scheme.stride],
        atol=1e-12,
    )
