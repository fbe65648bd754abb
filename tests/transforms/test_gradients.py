import copy
import re

import numpy as np
import pytest
from ml_dtypes import bfloat16

import ricci
from tests.support.attention import VARIATIONS, Sizes
from tests.support.effort import seeded
from tests.support.gradients import check_gradient, check_random_gradient
from tests.support.programs import KINDS
from tests.support.toolchains import has_float64

SOFTMAX = "m[N] >=! x[N, C]; s[N] +=! exp(x[N, C] - m[N]); y[N, C] = exp(x[N, C] - m[N]) / s[N]"
CONVOLUTION = """
    y[N, H, W, F] +=! x[N, {0} * H + R - 1, {0} * W + S - 1, C].outside(0.0) * w[F, R, S, C]
    where H in {1}, W in {1}
"""
_UNARY = "exp exp2 expm1 log log2 log1p sqrt rsqrt abs sin cos tan tanh erf normcdf sigmoid"
_UNARY += " sign round rfloor remainder"
_BINARY = [
    "a / b",
    "a % b",
    "a // b",
    "pow(a, b)",
    "a ** 3 * b",
    "atan2(a, b)",
    "max(a, b)",
    "clamp(a, 0.5, b)",
]


def _random(seed=0, **shapes):
    rng = np.random.default_rng(seed)
    return {
        name: rng.standard_normal(shape) if isinstance(shape, tuple) else shape
        for name, shape in shapes.items()
    }


def _check(text, arguments, target="reference", order=2, **options):
    wrt = [name for name, x in arguments.items() if np.asarray(x).dtype.kind == "f"]
    op = ricci.op(text, target=target, **options)
    ordered = {name: arguments[name] for name in op._script.parameters}
    check_gradient(op, ordered, wrt, np.random.default_rng(1), order)


@pytest.mark.parametrize("formula", [f"{name}(a) * b" for name in _UNARY.split()] + _BINARY)
def test_every_function(formula):
    a, b = np.random.default_rng(0).uniform(0.2, 1.3, (2, 9))
    _check("y[N] = " + re.sub(r"\b[ab]\b", r"\g<0>[N]", formula), {"a": a, "b": b})


PROGRAMS = {
    **{
        m: (f"y[N] {m}=! x[N, A, B] * w[B]", {"x": (3, 2, 4), "w": (4,)})
        for m in ("+", "*", "max", "min", "logsumexp")
    },
    "guarded": ("y[N] +=! log(x[N, C]).when([x[N, C] > 0])", {"x": (3, 5)}),
    "softmax": (SOFTMAX, {"x": (3, 5)}),
    "a maximum that matters": ("m[N] >=! x[N, C]; y[N] +=! exp(x[N, C] - m[N])", {"x": (3, 5)}),
    "a maximum of another row": (
        "m[N] >=! x[N, C]; s[N] +=! exp(x[N, C] - m[N]); y[N, C] = exp(x[N, C] - m[C]) / s[N]",
        {"x": (4, 4)},
    ),
    "scalar": ("y[N] = sin(x[N] * scale) + scale", {"x": (5,), "scale": 0.7}),
    "diagonal": ("y[N] = x[N, N] * x[0, N] * x[N, 3 - N]", {"x": (4, 4)}),
    "reshape": ("y[N] = x[N // 6, N // 2 % 3, N % 2] * N where N in 23", {"x": (4, 3, 2)}),
    "flatten": ("y[A, B] = x[5 * A + B] ** 2 where A in 3, B in 4", {"x": (16,)}),
    "gather": ("y[B, M] = x[i[B], M] ** 2", {"x": (3, 4), "i": np.array([2, 0, 2, 2])}),
    "pick": ("y[N] = exp(x[N, t[N]])", {"x": (3, 4), "t": np.array([3, 0, 3])}),
    "pooling": ("y[H] max=! x[2 * H + R] where H in 4, R in 3", {"x": (9,)}),
    "max-plus": ("c[M, N] >=! a[M, K] + b[K, N]", {"a": (9, 5), "b": (5, 8)}),
    "convolution": (CONVOLUTION.format(1, 5), {"x": (2, 5, 5, 8), "w": (8, 3, 3, 8)}),
    "strided": (CONVOLUTION.format(2, 3), {"x": (2, 5, 5, 8), "w": (8, 3, 3, 8)}),
    "histogram": (
        "h[B] = 0.0 * x[0] where B in 3; h[i[N]] +=. x[N] ** 2",
        {"x": (4,), "i": np.array([2, 0, 2, 2])},
    ),
    "a maximum that is written": (
        "h[C] = x[C]; h[0] =. max(a[], -9.0); y[C] = h[C] - h[0]",
        {"x": (4,), "a": ()},
    ),
    "overwrite": ("t[i[N]] =. x[N] * t[0]", {"t": (3,), "x": (4,), "i": np.array([2, 0, 2, 2])}),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_programs(name):
    _check(PROGRAMS[name][0], _random(**PROGRAMS[name][1]))


@pytest.mark.parametrize("name", ["softmax", "gather", "max-plus", "strided", "*"])
def test_programs_compiled(name, compiled_target):
    text, arguments = PROGRAMS[name][0], _random(**PROGRAMS[name][1])
    if has_float64(compiled_target):
        return _check(text, arguments, compiled_target, order=1)
    # Differences need float64, so the reference is the interpreter's gradient, which they have checked.
    op, reference = (ricci.op(text, target=name) for name in (compiled_target, "reference"))
    given = [
        x.astype(np.float32) if x.dtype.kind == "f" else x for x in map(arguments.get, op._script.parameters)
    ]
    given.append(np.cos(reference(*given)))
    results = (side.grad()(*given) for side in (op, reference))
    for got, expected in zip(*(each if isinstance(each, tuple) else [each] for each in results), strict=True):
        np.testing.assert_allclose(got, expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("name", [name for name in VARIATIONS if "mask" not in name and name != "documents"])
def test_attention(name):
    variation = VARIATIONS[name]
    _check(
        variation.text,
        variation.arguments(Sizes(1, 2, 9, 11, 8, 10), np.float64),
        order=1,
        outputs=variation.outputs,
    )


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("target", "examples", "order"), [("reference", 6, 2), ("cpu", 1, 1)])
def test_generated_programs(kind, target, examples, order):
    @seeded(examples)
    def check(seed):
        assert any(check_random_gradient(seed + retry, kind, target, order) for retry in range(100))

    check()


def test_the_first_winner_takes_the_gradient(target):
    x = np.array([[1, 5, 5, 2], [3, 3, 3, 3], [0, np.nan, 9, np.nan]], np.float32)
    for operator, winners in (("max", [1, 0, 1]), ("min", [0, 0, 1])):
        found = ricci.op(f"y[N] {operator}=! x[N, C]", target=target).grad()(x, np.ones(3, np.float32))
        np.testing.assert_array_equal(found, np.eye(4)[winners])


def test_extremes_give_no_nan(target):
    x, ones = np.array([-200, -1, 0, 200], np.float32), np.ones(4, np.float32)
    slopes = {
        "sigmoid(x[N])": [0, 0.19661193, 0.25, 0],
        "x[N] / (1 + exp(-x[N]))": [0, 0.07232949, 0.5, 1],
        "atan2(x[N], x[N] * 0.0)": [0, 0, 0, 0],
        "sqrt(x[N]).when([x[N] > 0], 0.0)": [0, 0, 0, 0.5 / 200**0.5],
    }
    for formula, expected in slopes.items():
        np.testing.assert_allclose(
            ricci.op(f"y[N] = {formula}", target=target).grad()(x, ones), expected, atol=1e-6
        )


@pytest.mark.parametrize(
    ("text", "arguments"),
    [
        (
            "y[H, W] +=! x[H + R, W + S] / (H + 1.0) where H in 3, W in 3, R in 2, S in 2",
            {"x": np.ones((4, 4))},
        ),
        ("y[N] +=! exp(x[N]).when(C < N) where C in 2", {"x": np.array([1000.0, 1, 2])}),
        ("y[H] +=! log(x[H + R]) where H in 2, R in 2", {"x": np.array([1.0, 2, 3, 0])}),
        (
            "y[N, C] = (x[N, C] / d[N]).when(keep[N, C], 0.0)",
            {"x": np.ones((2, 2)), "d": np.array([0.0, 2]), "keep": np.tri(2, k=-1, dtype=bool)},
        ),
    ],
)
def test_a_pole_that_is_never_reached_gives_no_nan(text, arguments):
    _check(text, arguments)


def test_a_product_with_zeros():
    x = np.array([[2.0, 3, 4], [0, 3, 4], [0, 0, 4]])
    np.testing.assert_array_equal(
        ricci.op("y[N] *=! x[N, C]").grad()(x, np.ones(3)), [[12, 8, 6], [12, 0, 0], [0, 0, 0]]
    )
    _check("y[N] *=! x[N, C]", {"x": x})


def _schedules(op):
    return [kernel.schedule for kernel in op.explain().kernels]


@pytest.mark.parametrize("stride", [1, 2])
def test_the_gradient_of_a_convolution_is_a_contraction(stride):
    op = ricci.op(
        CONVOLUTION.format(stride, 8 // stride), ["x=float32[2, 8, 8, 16]", "w=float32[16, 3, 3, 16]"]
    )
    assert _schedules(op.grad(["x"])) == _schedules(op.grad(["w"])) == ["contraction"]


def test_softmax_and_cross_entropy_need_one_kernel():
    loss = SOFTMAX.replace("y[N, C] = exp(x[N, C] - m[N]) / s[N]", "y[N] = log(s[N]) + m[N] - x[N, t[N]]")
    for op in (
        ricci.op(SOFTMAX, ["x=float32[64, 100]"]),
        ricci.op(loss, ["x=float32[64, 100]", "t=int64[64]"]),
    ):
        (kernel,) = op.grad().explain().kernels
        assert "argmax" not in kernel.reductions


@pytest.mark.parametrize("target", ["cpu", "cuda:sm_90a"])
@pytest.mark.parametrize(("name", "heads", "width"), [("causal", 2, 64), ("grouped heads", 1, 32)])
def test_attention_never_holds_the_scores(target, name, heads, width):
    shapes = {"q": (2, 64), "k": (heads, 64), "v": (heads, width)}
    inputs = [f"{name}=bfloat16[1, {h}, 8192, {d}]" for name, (h, d) in shapes.items()]
    op = ricci.op(VARIATIONS[name].text, inputs, target=target)
    assert op.grad().explain().arena_bytes < 2 * 8192 * 64 * 16
    assert op._training(("q", "k", "v"), ()).forward._script.outputs == ("o", "m.saved", "z.saved")


@pytest.mark.parametrize("name", ["causal", "grouped heads"])
def test_attention_on_matrix_units(name, matrix_target):
    variation = VARIATIONS[name]
    arguments = variation.arguments(Sizes(1, 2, 150, 200, 32, 48), bfloat16)
    given = [*arguments.values(), np.random.default_rng(0).standard_normal((1, 2, 150, 48)).astype(bfloat16)]
    exact = ricci.op(variation.text, target="reference").grad()(*(x.astype(np.float64) for x in given))
    for found, expected in zip(ricci.op(variation.text, target=matrix_target).grad()(*given), exact):
        np.testing.assert_allclose(found.astype(np.float64), expected, atol=2**-6 * np.abs(expected).max())


def test_the_interface():
    op, x, i = ricci.op("y[B] = x[i[B]] * k"), np.ones(3, np.float32), np.array([2, 2])
    dy = np.array([1, 2], np.float32)
    assert (
        op.grad()(x, i, 2.0, dy).tolist()
        == copy.deepcopy(op.grad("x"))(x=x, i=i, k=2.0, dy=dy).tolist()
        == [0, 0, 6]
    )
    assert op.grad(["k"])(x, i, 2.0, dy) == 3
    for size in (3, 4, 5):  # sizes become variable
        assert op.grad()(x, np.zeros(size, np.int64), 1.0, np.ones(size, np.float32))[0] == size
    for wrt, arguments, kind, words in [
        (["z"], (), ValueError, "`z`, which is not an input"),
        (["x", "x"], (), ValueError, "each once"),
        (["i"], (x, i, 2.0, dy), TypeError, "`i` is int64"),
        (["x"], (x, i, 2.0, x), ValueError, "`dy` must have the shape of `y`"),
        (["x"], (x, i, 2.0, dy[None]), ValueError, "`dy` must have the shape of `y`"),
        (["x"], (x, i + 1, 2.0, dy), IndexError, "outside"),
    ]:
        with pytest.raises(kind, match=words):
            op.grad(wrt)(*arguments)


def test_a_chain_of_centrings_needs_no_sum_for_each_pair_of_them():
    steps = (f"s{j}[N] +=! t{j}[N, C]; t{j + 1}[N, C] = t{j}[N, C] - s{j}[N] / C.val()" for j in range(20))
    backward, (x, dy) = ricci.op(";".join(steps)).grad(), _random(x=(5, 16), dy=(5, 16)).values()
    np.testing.assert_allclose(backward(x, dy), dy - dy.mean(1, keepdims=True), atol=1e-12)
    assert len(backward.explain(x, dy).kernels) <= 3


def test_a_padded_gather_keeps_its_guard_beside_a_checked_one(target):
    op = ricci.op("y[D] +=! w[i[D]].outside(1.0) * x[j[D, B]].when(x[j[D, B]] > 0, 0.0)", target=target)
    w, x, i, j = np.float32([2, 3]), np.float32([1, 10]), np.int32([1, 5, -4]), np.int32([[0, 1]] * 3)
    dw, dx = op.grad()(w, i, x, j, np.ones(3, np.float32))
    assert (dw.tolist(), dx.tolist()) == ([0, 11], [5, 5])


@pytest.mark.parametrize("target", ["reference", "cpu"])
@pytest.mark.parametrize("extent", ["0", "u.size(0) - 2"])
@pytest.mark.parametrize(
    "text",
    [
        "y[A, B, C] = u[B] * t[i[C] - 1, A]",
        "y[A, B, C] = u[B] + exp(t[i[C], A])",
        "y[A, B, C] = u[B] * t[C * C * 10000000, A] ** 2 * i[C]",
        "y[A, B, R] = u[B] * i[0] / (t[R, A] - 1)",
        "y[C, A] +=! t[C, B] * i[C] * t[B, A] * u[B] / (t[i[C], 0] - 1)",
        "y[C, A] +=! exp(t[C, B] - t[i[C], 0]) * t[B, A] * u[B]",
        "y[C, A] *=! u[B] * t[i[C], A]",
        "y[C, B] +=! u[B] * t[i[C], 0] * t[J, 1] where J in range(0, (i[C] > 0) + 1)",
    ],
)
def test_a_statement_without_points_reads_nothing_and_gives_zeros(text, extent, target):
    text += f"{',' if 'where' in text else ' where'} B in {extent}"
    op = ricci.op(text, ["t=float32[2, 3]", "i=int32[2]", "u=float32[N:4]"], target=target)
    arrays = np.ones((2, 3), "f"), np.array([1, 500_000_000], "i"), np.ones(2, "f")
    y = op(*arrays)
    assert (y == ("*=!" in text)).all()
    np.testing.assert_array_equal(op.grad(["t"])(*arrays, np.ones_like(y)), np.zeros((2, 3)))


@pytest.mark.parametrize("target", ["reference", "cpu"])
@pytest.mark.parametrize(
    ("read", "ends", "expected"),
    [
        ("t[i[R]]", [0, 0, 0], [0, 0]),
        ("t[i[R]].when([i[R] >= 0, i[R] < 2], 0)", [0, 0, 0], [0, 0]),
        ("t[i[R] % 9].when([i[R] % 9 < 2], 0)", [0, 1, 2], [0, 2]),
        ("t[R * R + 1].when([R * R + 1 < 2], 0) * i[0]", [0, 1, 2], [0, 2]),
        ("t[R + 1].when([R + 1 < 2], 0) * i[0]", [0, 2, 2], [0, 5]),
    ],
)
def test_a_ragged_sum_hands_nothing_to_an_element_that_it_does_not_read(read, ends, expected, target):
    op = ricci.op(f"y[R] +=! u[J] * {read} where J in range(p[R], p[R + 1])", target=target)
    ones, entries = np.ones(2, "f"), np.float32([2, 3])[: ends[-1]]
    assert (
        op.grad(["t"])(u=entries, t=ones, i=np.int32([1, 7]), p=np.int32(ends), dy=ones).tolist() == expected
    )
