"""Products on SIMD cores whose sizes do not suit the vectors: odd channels, and few rows."""

from dataclasses import replace
from random import Random

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import ricci
from tests.support.effort import seeded
from tests.support.parameters import choosing, random_mix

_WINDOW = "x[H + R - 1, W + S - 1, C].when([H + R >= 1, H + R <= 5, W + S >= 1, W + S <= 7], 0)"
_SEMIRINGS = [("+=!", "*", np.sum, np.multiply), ("max=!", "+", np.max, np.add)]
_TYPES = ["float32", "float64", "float16", "int32"]


@seeded(6)
def test_a_convolution_over_odd_channels(seed):
    random, draw = Random(seed), np.random.default_rng(seed).integers
    (operator, sign, fold, combine), dtype = random.choice(_SEMIRINGS), _TYPES[seed % len(_TYPES)]
    counts = [random.choice([2, 3, 7, 9, 12, 37])] if seed % 2 else [random.randint(9, 40), 1, 3, 16]
    channels = counts[0] if seed % 2 else f"C:{counts[0]}"
    op = ricci.op(
        f"y[H, W, F] {operator} {_WINDOW} {sign} w[F, R, S, C] where H in 5, W in 7",
        [f"x={dtype}[5, 7, {channels}]", f"w={dtype}[11, 3, 3, {channels}]"],
    )
    for count in counts:
        x, w = (draw(-2, 3, shape).astype(dtype) for shape in [(5, 7, count), (11, 3, 3, count)])
        x[0, 0, -1] = 0 if dtype == "int32" else np.nan
        windows = sliding_window_view(np.pad(x, [(1, 1), (1, 1), (0, 0)]), (3, 3, count))
        with choosing(random_mix(random)):
            np.testing.assert_array_equal(op(x, w), fold(combine(windows, w), (3, 4, 5)))


def test_odd_channels_are_packed_as_vectors():
    text = f"y[H, W, F] +=! {_WINDOW} * w[F, R, S, C] where H in 5, W in 7"
    source = ricci.op(
        text, ["x=float32[5, 7, 37]", "w=float32[16, 3, 3, 37]"], target="cpu:x86-64-v3"
    ).source()
    assert "load_f32x8(p0" in source
    assert "p0[" not in source


def test_an_index_past_the_last_channel_is_not_checked():
    op = ricci.op("y[T, F] +=! x[T + R, C] * gain[at[C]] * w[F, R, C] where T in 20")
    x, w, gain, at = np.ones((22, 5), "f"), np.ones((9, 3, 5), "f"), np.arange(5, dtype="f"), np.arange(5)
    assert (op(x, gain, at, w) == 30).all()
    with pytest.raises(IndexError):
        op(x, gain, at + 1, w)


@pytest.mark.parametrize(
    ("rows", "right", "target", "schedule"),
    [
        (4, "K, N", "cpu", "contraction"),
        (2, "K, N", "cpu", "rows"),
        (4, "N, K", "cpu", "rows"),
        (4, "K, N", "opencl", "rows"),
    ],
)
def test_few_rows_are_packed_only_where_that_pays(rows, right, target, schedule):
    inputs = [f"a=float32[{rows}, 1024]", "b=float32[1024, 1024]"]
    report = ricci.op(f"c[M, N] +=! a[M, K] * b[{right}]", inputs, target=target).explain()
    assert report.kernels[0].schedule == schedule


@seeded(4)
def test_a_product_of_few_rows_with_what_follows_it(seed):
    random, draw = Random(seed), np.random.default_rng(seed).integers
    few, many, depth = random.randint(4, 7), random.randint(370, 450), random.randint(370, 450)
    m, n = (few, many) if seed % 2 else (many, few)
    a, b, bias = (draw(-3, 4, shape).astype("f") for shape in [(m, depth), (depth, n), n])
    rest, expected = [
        ("y[M, N] = max(c[M, N] + bias[N], 0)", np.maximum(a @ b + bias, 0)),
        ("y[M] argmax=! c[M, N] + bias[N]", (a @ b + bias).argmax(1)),
    ][seed // 2 % 2]
    op = ricci.op(f"c[M, N] +=! a[M, K] * b[K, N]; {rest}")
    with choosing(random_mix(random)):
        np.testing.assert_array_equal(op(a, b, bias), expected)
    assert op.explain(a, b, bias).kernels[0].schedule == "contraction"


_PRODUCT = "c[M, N] +=! a[M, K] * b[K, N]"
_READ_IN_PLACE = [
    (_PRODUCT, lambda a, b: a @ b),
    ("c[M, N] +=! a[M, K] * (b[K, N] - 1)", lambda a, b: a @ (b - 1)),
    (
        "c[M, N] +=! a[M, K] * b[K, N].when(N % 3 > 0, 0)",
        lambda a, b: a @ b * (np.indices(b.shape[1:]) % 3 > 0),
    ),
    ("c[M, N] +=! abs(a[M, K] - b[K, N])", lambda a, b: abs(a[:, :, None] - b).sum(1)),
    (f"{_PRODUCT}; y[M] +=! abs(c[M, N])", lambda a, b: abs(a @ b).sum(1)),
]


@seeded(10)
def test_a_right_operand_read_in_place(seed):
    random, draw = Random(seed), np.random.default_rng(seed).integers
    (text, expected), dtype = _READ_IN_PLACE[seed % 5], random.choice(["float32", "float64", "int32"])
    m, k, n = random.randint(8, 32), random.randint(20, 150), random.randint(64, 300)
    depth, width = (f"K:{k}", f"N:{n}") if seed % 2 else (k, n)
    op = ricci.op(text, [f"a={dtype}[{m}, {depth}]", f"b={dtype}[{depth}, {width}]"])
    mix, unpacked = random_mix(random), []

    def in_place(schedule):
        if False not in schedule.choices().get("packs_right", ()):
            return mix(schedule)
        unpacked.append(schedule)
        return replace(mix(schedule), packs_right=False)

    for terms, columns in [(k, n), (3, 5), (0, 7), (9, 192), (k, 0)] if seed % 2 else [(k, n)]:
        a, b = (draw(-3, 4, shape).astype(dtype) for shape in [(m, terms), (terms, columns)])
        with choosing(in_place):
            np.testing.assert_array_equal(op(a, b), expected(a, b))
    assert unpacked


@pytest.mark.parametrize(
    ("text", "sizes", "packs"),
    [
        (_PRODUCT, (8, 1024, 1024), False),
        (_PRODUCT, (64, 1024, 1024), True),
        (_PRODUCT, (8, 1024, 40), True),
        (_PRODUCT, (8, 100_000, 1024), True),
        ("c[M, N] +=! a[M, K] * exp(b[K, N])", (8, 1024, 1024), True),
        ("c[M, N] max=! a[M, K] + b[K, N]", (8, 1024, 1024), True),
    ],
)
def test_only_a_plain_product_of_few_rows_is_read_in_place(text, sizes, packs):
    m, k, n = sizes
    op = ricci.op(text, [f"a=float32[{m}, {k}]", f"b=float32[{k}, {n}]"], target="cpu:x86-64-v3")
    assert f"packs_right={packs}" in op.explain().kernels[0].parameters
