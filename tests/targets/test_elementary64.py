import numpy as np
import pytest

import ricci
from tests.support.toolchains import require_target


@pytest.mark.skipif(np.finfo(np.longdouble).nmant <= 52, reason="needs a wider float as the reference")
@pytest.mark.parametrize("name", ["cpu:generic", "cpu"])
@pytest.mark.parametrize("function", ["exp", "log", "tanh"])
def test_float64_functions_are_within_4_ulp(function, name):
    random = np.random.default_rng(0)
    any_bits = random.integers(0, 2**64, 200_000, np.uint64).view(np.float64)
    ranges = [random.uniform(-reach, reach, 100_000) for reach in (0.01, 2, 25, 750)]
    special = [0.0, -0.0, np.inf, -np.inf, np.nan, 5e-324, 1e-310, 1.0, 709.78, 709.79, -745.1, -745.2]
    x = np.concatenate([any_bits, *ranges, special])
    found = ricci.op(f"y[N] = {function}(x[N])", target=require_target(name))(x)
    with np.errstate(all="ignore"):
        exact = getattr(np, function)(x.astype(np.longdouble))
        rounded = exact.astype(np.float64)
    finite = np.isfinite(rounded)
    np.testing.assert_array_equal(found[~finite], rounded[~finite])
    assert (np.abs(found[finite] - exact[finite]) <= 4 * np.spacing(np.abs(rounded[finite]))).all()
    assert (np.signbit(found) == np.signbit(rounded))[finite].all()
