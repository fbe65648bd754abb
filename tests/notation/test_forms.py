"""Each form of the notation, on the interpreter."""

import warnings

import ml_dtypes
import numpy as np
import pytest

import ricci
from ricci.errors import DivisionError, RangeError
from tests.notation.examples import close, f32, i32, same, whole

X, M, INDICES = f32(1, -2, 3, 4), f32([1, 5, 2], [7, -3, 7]), i32(2, 0, 2, 1)
VALUES = {
    "x": X,
    "m": M,
    "i": INDICES,
    "b": np.array([True, False, True, False]),
    "c": np.array([0, 100, -3, 0], np.int8),
    "u": np.array([0, 200, 3, 255], np.uint8),
    "h": np.array([0.1, 1, 2048, 3], np.float16),
    "d": np.array([0.1, -1.5, 2.5, 3e10]),
    "q": np.array([0.5, 1, 448, -2], ml_dtypes.float8_e4m3fn),
    "s": np.array(2.0),
}
DECLARED = [f"{name}={value.dtype}{list(value.shape)}" for name, value in VALUES.items()]


def run(text, **options):
    made = ricci.op(text, DECLARED, target="reference", **options)
    return made(*(value.copy() for value in VALUES.values()))


@pytest.mark.parametrize(
    "text",
    [
        "a[N] = x[N] * 2; y[N] = a[N] + 1",
        "a[N] = x[N] * 2;; y[N] = a[N] + 1;",
        "a[N] = x[N] * 2\ny[N] = a[N] + 1",
        "\ufeff\r\n\ta[N] = x[N] * 2\r\n\r\n\ty[N]: float32 = a[N] + 1\r\n",
        "a[N]=x[N]*2;y [ N ]=a[N]+1",
        "y[N] =\n  1 +\n  x[N]\n  * 2",
        "y[N] = 1 + \\\n  x[N] * 2",
        "y[N] = x[N] * 2 + 1\n  where N in 4",
        "# é; z[N] = (\na[N] = x[N] * 2  # twice; ]\ny[N] = a[N] + 1 # done",
        "y[N] = (1 if\n x[N] == x[N] else 0) + 2 * x[N]",
        "y[N] =.5 * 4 * x[N] + 1",
        "lambda[N] = x[N] * 2; def[Lambda] = lambda[Lambda] + 1",
        "where[N] = x[N] * 2; y[N] = where[N] + 1 where N in 4",
        "exp[N] = x[N] * 2; y[N] = exp[N] + exp(0)",
    ],
)
def test_ways_to_lay_out_statements(text):
    same(run(text), X * 2 + 1)


@pytest.mark.parametrize(
    "operator, expected",
    [
        ("+=", f32(8, 11)),
        ("*=", f32(10, -147)),
        (">=", f32(5, 7)),
        ("max=", f32(5, 7)),
        ("<=", f32(1, -3)),
        ("min=", f32(1, -3)),
        ("argmax=", np.array([1, 0])),
        ("argmin=", np.array([0, 1])),
    ],
)
@pytest.mark.parametrize("mark", ["!", ""])
def test_reductions(operator, mark, expected):
    same(run(f"y[N] {operator}{mark} m[N, K]"), expected)


@pytest.mark.parametrize(
    "text, dtype, expected",
    [
        ("y[N, K] = m[K, N]", "float32", M.T),
        ("y[] +=! m[N, K]", "float32", 19),
        ("y[] = s[] + x[3]", "float64", 6),
        ("y[] +=! m[N, N] where N in 2", "float32", -2),
        ("y[] +=! x[0] where K in 5", "float32", 5),
        ("y[N] +=! x[N]", "float32", X),
        ("y[N] &=! m[N, K] > 0", "bool", [True, False]),
        ("y[N] |=! m[N, K] > 5", "bool", [False, True]),
        ("y[] |=! c[N]", "int8", 1),
        ("y[] argmax=! m[N, K]", "int64", 3),
        ("y[] argmin=! m[N, K] + 0 * x[K] where K in 3", "int64", 4),
        ("y[] logsumexp=! -inf * x[0] where K in 3", "float32", -np.inf),
        # A term without an alternative is the identity where its condition fails.
        ("y[] +=! x[N + 1].when(N < 3) where N in 4", "float32", 5),
        ("y[] *=! x[N].when(b[N])", "float32", 3),
        ("y[] <=! x[N].when([N > 1, x[N] > 0])", "float32", 3),
        ("y[] >=! x[N].when(x[N] > 9)", "float32", -np.inf),
        ("y[] argmax=! x[N].when(b[N])", "int64", 2),
        ("y[] logsumexp=! x[N].when(N == 1)", "float32", -2),
        ("y[] &=! b[N].when(N % 2 == 0)", "bool", True),
        # Extents and sizes.
        ("y[N] = x[N] where N in 2", "float32", [1, -2]),
        ("y[N] = x[N + 2] - x[N] where N in x.size(0) - 2", "float32", [2, 6]),
        ("y[N] = N where N in m.size(-1) * m.size(0) // 2", "int32", [0, 1, 2]),
        ("y[N] +=! m[N, K] / K.val() * 3", "float32", [8, 11]),
        ("y[N, J] = J where N in 1, J in N.val() + 1", "int32", [[0, 1]]),
        ("y[N] = 1 where N in 0", "int32", []),
        ("y[N] = x[(N + 5) / 2] where N in 2", "float32", [3, 4]),
        # Operators.
        ("y[N] = -x[N] ** 2 + +1", "float32", [0, -3, -8, -15]),
        ("y[N] = (i[N] << 3) >> 1", "int32", [8, 0, 8, 4]),
        ("y[N] = (N - 2) >> 1 where N in 4", "int32", [-1, -1, 0, 0]),
        ("y[N] = x[N] // 3 + x[N] % 3", "float32", [1, 0, 1, 2]),
        ("y[N] = 1 <= N < 3 where N in 4", "bool", [False, True, True, False]),
        ("y[N] = 3 > x[N] != -2", "bool", [True, False, False, False]),
        ("y[N] = ~b[N] | (x[N] > 2) & b[N]", "bool", [False, True, True, True]),
        ("y[N] = ~c[N]", "int8", [1, 0, 0, 1]),
        ("y[N] = c[N] & b[N]", "int8", [0, 0, 1, 0]),
        ("y[N] = c[N] | c[N]", "int8", [0, 1, 1, 0]),
        ("y[N] = (N < 3) & (x[N + 1] > 0) where N in 4", "bool", [False, True, True, False]),
        ("y[] = inf - inf", "float32", np.nan),
        ("y[] = nan", "float32", np.nan),
        ("y[] = 2 ** -1", "float32", 0.5),
        ("y[] = (-1) ** 1001", "int32", -1),
        # Choice.
        ("y[N] = x[N].when([N > 0, N < 3], 0)", "float32", [0, -2, 3, 0]),
        ("y[N] = x[N].when([N == 0, N == 3], 0, merge_op=`any`)", "float32", [1, 0, 0, 4]),
        ("y[N] = x[N].when(i[N], 9)", "float32", [1, 9, 3, 4]),
        ("y[N] = x[N] if b[N] else i[N]", "float32", [1, 0, 3, 1]),
        ("y[N] = x[i[N] + 2] if i[N] < 2 else 0", "float32", [0, 3, 0, 4]),
        ("y[N] = (6 // i[N]).when(i[N] != 0, -1)", "int32", [3, -1, 3, 6]),
        ("y[N] = x[N - 1].outside(0.5) where N in 6", "float32", [0.5, 1, -2, 3, 4, 0.5]),
        ("y[N] = x[i[N] * 3 - 1].outside(0)", "float32", [0, 0, 0, 3]),
        # Calls.
        ("y[N] = x[N].call(`abs`)", "float32", abs(X)),
        ("y[N] = x[N].call('abs').call(\"sign\")", "float32", [1, 1, 1, 1]),
        ("y[N] = x[N].call(strs.abs)", "float32", abs(X)),
        ("y[N] = x[N].call(`max`, [2])", "float32", [2, 2, 3, 4]),
        ("y[N] = x[N].call(strs.max, 2)", "float32", [2, 2, 3, 4]),
        ("y[N] = x[N].call(`clamp`, [0, 3])", "float32", [1, 0, 3, 3]),
        ("y[N] = floor(x[N] / 2)", "int32", [0, -1, 1, 2]),
        ("y[N] = ceil(d[N])", "int64", [1, -1, 3, 3e10]),
        ("y[N] = rfloor(d[N])", "float64", [0, -2, 2, 3e10]),
        ("y[N] = remainder(x[N] / 8)", "float32", [0.125, 0.75, 0.375, 0.5]),
        ("y[N] = round(d[N])", "float64", [0, -2, 2, 3e10]),
        # Types.
        ("y[N] = (x[N] * 0.7).cast(`int32`)", "int32", [0, -1, 2, 2]),
        ("y[N] = i[N].to(h.dtype())", "float16", INDICES),
        ("y[N] = i[N].to((c[N] + u[N]).dtype())", "int16", INDICES),
        ("y[N] = i[N].to(x[N + 100].dtype())", "float32", INDICES),
        ("y[N] = c[N].unsigned_cast()", "uint8", [0, 100, 253, 0]),
        ("y[N] = ((i[N] - 1).unsigned_cast() >> 28).cast(`int32`)", "int32", [0, 15, 0, 0]),
        ("y[N] = (i[N] - 1).unsigned_cast()", "uint32", [1, 2**32 - 1, 1, 0]),
        ("y[N] = c[N] + const(1)", "int8", [1, 101, -2, 1]),
        ("y[N] = c[N] * const(2, i.dtype())", "int32", [0, 200, -6, 0]),
        ("y[N] = h[N].like(1)", "float16", [1, 1, 1, 1]),
        ("y[] = const(1.0)", "float32", 1),
        ("y[] = 3", "int32", 3),
        ("y[] = 1 << 40", "int64", 2**40),
        ("y[N] = c[N] * 2", "int8", [0, -56, -6, 0]),
        ("y[N] = c[N] * 0.5", "float32", [0, 50, -1.5, 0]),
        ("y[N] = d[N] * 0 + 0.1", "float64", [0.1] * 4),
        ("y[N] = h[N] == 0.1", "bool", [True, False, False, False]),
        ("y[N] = h[N] * s[]", "float64", VALUES["h"] * 2),
        ("y[N] = c[N] + N", "int32", [0, 101, -1, 3]),
        ("y[N] = N + 5000000000 where N in 2", "int64", [5e9, 5e9 + 1]),
        ("y[N] = N * 2000000000 where N in 3", "int32", [0, 2e9, 4e9 - 2**32]),
        ("y[N] = b[N] + b[N]", "int8", [2, 0, 2, 0]),
        ("y[N] = -b[N]", "int8", [-1, 0, -1, 0]),
        ("y[] +=! b[N]", "int8", 2),
        ("y[] +=! u[N]", "uint8", 202),
        ("y[]: int32 +=! u[N]", "int32", 458),
        ("y[]: int32 +=! c[N] * c[N]", "int32", 10009),
        ("y[N]: int16 = x[N] * 1.5", "int16", [1, -3, 4, 6]),
        ("y[]: bfloat16 +=! 1.0 where K in 1000", "bfloat16", 1000),
        ("y[N] = q[N]", "float32", [0.5, 1, 448, -2]),
        ("y[N] = q[N] * const(2, q.dtype())", "float32", [1, 2, 896, -4]),
        # Narrow floats are rounded at a cast and at an output, not between operations.
        ("y[] = h[2] + h[1] - h[2]", "float16", 1),
        ("y[] = (h[2] + h[1]).cast(`float16`) - h[2]", "float16", 0),
        ("a[] +=! h[N + 1] where N in 2; y[] = a[] - h[2]", "float16", 1),
        ("a[]: float16 = h[2] + h[1]; y[] = a[] - h[2]", "float16", 0),
        # Writes.
        ("x[N] = x[N] + 1", "float32", X + 1),
        ("x[N] =. x[3 - N]", "float32", X[::-1]),
        ("x[i[N]] +=. x[N]", "float32", [-1, 2, 7, 4]),
        ("x[i[N]] >=. N * 2", "float32", [2, 6, 4, 4]),
        ("x[i[N]] <=. N", "float32", [1, -2, 0, 4]),
        ("x[i[N] + 2] =. const(0).when(i[N] < 2)", "float32", [1, -2, 0, 0]),
        ("i[N] =. x[N] * 1.5", "int32", [1, -3, 4, 6]),
        ("s[] +=. x[N]", "float64", 8),
        ("x[0] +=. 1 where K in 5", "float32", [6, -2, 3, 4]),
        ("a[B] = 0 where B in 3; a[i[N]] +=. 1", "int32", [1, 1, 2]),
        ("a[N] = x[N]; x[N] =. 0; y[N] = a[N] + x[N]", "float32", X),
    ],
)
def test_form(text, dtype, expected):
    same(run(text), np.array(expected).astype(dtype))


def test_logsumexp_does_not_overflow():
    close(run("y[N] logsumexp=! m[N, K] + 1000"), np.logaddexp.reduce(M, 1) + 1000)


def test_the_readers_of_an_output_see_it_rounded():
    _, difference = run("a[] = h[2] + h[1]; y[] = a[] - h[2]", outputs=["a", "y"])
    assert difference == 0


def test_a_plain_write_keeps_one_of_the_duplicates():
    assert run("x[i[N]] =. N").tolist() in ([1, 3, 0, 4], [1, 3, 2, 4])


def test_division_of_integers_rounds_down_and_warns_outside_a_subscript():
    with pytest.warns(UserWarning, match="rounds down") as caught:
        same(run("y[N] = (i[N] - 1) / 2"), i32(0, -1, 0, 0))
    assert {warning.filename for warning in caught} == {__file__}
    with warnings.catch_warnings(action="error"):
        same(run("y[N] = x[N / 2] / 2 where N in 4"), f32(0.5, 0.5, -1, -1))


@pytest.mark.parametrize(
    "text, kind",
    [
        ("y[N] = x[i[N] + 2]", RangeError),
        ("y[N] = x[i[N] - 1]", RangeError),
        ("y[N] = x[i[i[N] + 2]].outside(0)", RangeError),
        ("x[i[N] + 2] =. 0", RangeError),
        ("y[N] = 1 // i[N]", DivisionError),
        ("y[N] = 1 % i[N]", DivisionError),
    ],
)
def test_faults_that_depend_on_data(text, kind):
    with pytest.raises(kind):
        run(text)


def test_names_of_sizes_and_of_axes_are_apart():
    swapped = ricci.op("y[M, N] = x[M, N]", ["x=float32[N, M]"], target="reference")
    same(swapped(whole(2, 3)), whole(2, 3))
    counted = ricci.op("y[N] = N * n where N in M", ["x=float32[n, M]"], target="reference")
    same(counted(whole(2, 3)), i32(0, 2, 4))
