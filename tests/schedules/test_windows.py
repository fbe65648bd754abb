import numpy as np
import pytest

import ricci


@pytest.mark.parametrize(("height", "width", "side"), [(35, 9, 3), (19, 8, 3), (14, 14, 7)])
def test_a_sliding_window_over_odd_extents(height, width, side, compiled_target):
    random = np.random.default_rng(0)
    x = random.integers(-4, 5, (3, height + side - 1, width + side - 1)).astype(np.float32)
    w = random.integers(-4, 5, (3, side, side)).astype(np.float32)
    text = f"y[C, H, W] +=! x[C, H + R, W + S] * w[C, R, S] where H in {height}, W in {width}"
    windows = np.lib.stride_tricks.sliding_window_view(x, (side, side), (1, 2))
    np.testing.assert_array_equal(
        ricci.op(text, target=compiled_target)(x, w), np.einsum("chwrs,crs->chw", windows, w)
    )


def test_a_transpose_of_odd_extents(compiled_target):
    x = np.arange(37 * 53, dtype=np.float32).reshape(37, 53)
    np.testing.assert_array_equal(ricci.op("y[M, N] = x[N, M]", target=compiled_target)(x), x.T)


def test_a_maximum_over_itself_is_one(compiled_target):
    x = np.random.default_rng(0).random((64, 40), np.float32)
    y = ricci.op("m[N] max=! x[N, C]; y[N, C] = x[N, C] / m[N]", target=compiled_target)(x)
    assert (y.max(1) == 1).all()
