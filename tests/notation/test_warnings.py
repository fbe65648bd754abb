"""Where the rules for types lose something unseen, a warning says so, and its cure gives the right value."""

import numpy as np
import pytest

import ricci

pytestmark = pytest.mark.filterwarnings("error")
BYTES, BINS = np.uint8([0, 200, 255]), np.int32([0, 0, 1])
WEIGHTS, LONGS = np.float64([0.5, 0.75, 0.1]), np.int64([2**40, 1, 1_700_000_001_234])
HISTOGRAM = "h[B]{} where B in 2; h[i[N]] +=. x[N]"


def result_of(text, x):
    return ricci.op(text, target="reference")(x=x, **{"i": BINS} if "i[" in text else {}).tolist()


@pytest.mark.parametrize(
    "text, x, warning, cured, expected",
    [
        (HISTOGRAM.format(" = 0"), WEIGHTS, "to int32", HISTOGRAM.format(": float64 = 0"), [1.25, 0.1]),
        (HISTOGRAM.format(" = 0.0"), WEIGHTS, "to float32", HISTOGRAM.format(": float64 = 0"), [1.25, 0.1]),
        (HISTOGRAM.format(" = 0"), LONGS, "int64 = ", HISTOGRAM.format(": int64 = 0"), [2**40 + 1, LONGS[2]]),
        (
            "y[N] = x[N] * 0 + N * 0.1",
            WEIGHTS,
            "computed in float32",
            "y[N] = x[N] * 0 + N.cast(`float64`) * 0.1",
            [0, 0.1, 0.2],
        ),
        (
            "y[N]: float64 = x[N] / 1000.0",
            LONGS,
            "computed in float32",
            "y[N] = x[N].cast(`float64`) / 1000.0",
            (LONGS / 1000).tolist(),
        ),
        (
            "y[] >=! x[N] / sqrt(N.val())",
            WEIGHTS,
            "computed in float32",
            "y[] >=! x[N] / sqrt(N.val().cast(`float64`))",
            0.75 / 3**0.5,
        ),
        (
            "y[N] = x[N] * 0 + 1 / (N + 1.0)",
            WEIGHTS,
            "computed in float32",
            "y[N] = x[N] * 0 + 1 / (N + x[N].like(1))",
            [1, 1 / 2, 1 / 3],
        ),
        ("y[N] = x[N] < 256", BYTES, "256 does not fit uint8", "y[N] = x[N].cast(`int32`) < 256", [True] * 3),
        ("y[N] = x[N] > -1", BYTES, "-1 does not fit uint8", "y[N] = x[N] >= 0", [True] * 3),
        ("y[N] = x[N] // 300", BYTES, "300 does not fit", "y[N] = x[N].cast(`int32`) // 300", [0] * 3),
        ("y[N] = clamp(x[N], 0, 256)", BYTES, "256 does not", "y[N] = clamp(x[N], 0, 255)", [0, 200, 255]),
    ],
)
def test_the_warning_and_its_cure(text, x, warning, cured, expected):
    with pytest.warns(UserWarning, match=warning):
        result_of(text, x)
    assert result_of(cured, x) == expected


@pytest.mark.parametrize(
    "text, x, expected",
    [
        ("h[B] = 0 where B in 2; h[i[N]] +=. x[N]", BYTES, [200, 255]),
        ("h[B] = 0.0 where B in 2; h[i[N]] +=. x[N]", BYTES, [200, 255]),
        ("h[B]: int32 = 0 where B in 2; h[i[N]] =. x[N] * 0 + 1.5", WEIGHTS, [1, 1]),
        ("y[N] = x[N] * (1.0 * N.val())", WEIGHTS, (WEIGHTS * 3).tolist()),
        ("y[N] = x[floor(N * 0.5)] where N in 3", WEIGHTS, [0.5, 0.5, 0.75]),
        ("y[N] = x[N] / (N + 1.0)", WEIGHTS, (WEIGHTS / [1, 2, 3]).tolist()),
        ("y[N] = y[N - 1].outside(0) % 1000 + x[N]", LONGS % 7, np.cumsum(LONGS % 7).tolist()),
        ("y[N] = x[N] * 0 - (N + 0.5) / 2.0 * -(N < 2) ** 1.0", WEIGHTS, [0.25, 0.75, 0]),
        ("y[N] = x[N] * 0 + (N * 0.1).cast(`float32`)", WEIGHTS, np.float32([0, 0.1, 0.2]).tolist()),
        ("h[B] = 0 where B in 2; h[i[N]] +=. 1.0 where N in x.size(0)", WEIGHTS, [2, 1]),
        ("y[N] = x[N] + -1", BYTES, [255, 199, 254]),
        ("y[N] = x[N] * 0 + (N < 2**40)", BYTES, [1, 1, 1]),
    ],
)
def test_what_loses_nothing_or_is_meant_passes_quietly(text, x, expected):
    assert result_of(text, x) == expected
