"""Inputs that broke other compilers, and others of their kinds, on every target."""

from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest

import ricci
from ricci.errors import ArgumentError, ArgumentTypeError, DivisionError, RangeError
from tests.notation.examples import close, f32, i32, same, whole
from tests.support.effort import only_if_thorough

SOFTMAX = "m[N] >=! x[N, C]; s[N] +=! exp(x[N, C] - m[N]); y[N, C] = exp(x[N, C] - m[N]) / s[N]"
MATMUL = "c[M, N] +=! a[M, K] * b[K, N]"
MAX_PLUS = "c[M, N] >=! a[M, K] + b[K, N]"
HUGE_TARGETS = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


def several(target, *statements):
    """One op with each statement's result as an output, since compiling takes most of a test's time."""
    return ricci.op("\n".join(statements), outputs=[s.partition("[")[0] for s in statements], target=target)


def test_remainders_and_quotients_in_subscripts(target):
    x, n = f32(10, 20, 30, 40, 50), np.arange(5)
    subscripts = ["(6 - N) % 5", "(N - 7) % 5", "(N - 4) // 2 + 2", "-(N % -5)", "(N - 2) // -3 + 1"]
    made = several(target, *(f"y{i}[N] = x[{text}] where N in 5" for i, text in enumerate(subscripts)))
    expected = [
        f32(20, 10, 50, 40, 30),
        x[(n - 7) % 5],
        x[(n - 4) // 2 + 2],
        x[-(n % -5)],
        x[(n - 2) // -3 + 1],
    ]
    same(np.stack(made(x)), np.stack(expected))


def test_a_guard_protects_its_read(target):
    forms = ["x[N].when([N < 3], -1.0)", "x[N] if N < 3 else -1.0", "x[N].outside(-1.0)"]
    forms.append("-1.0 if N >= 3 else x[N + N // 3 * 1000000000]")  # a stray read would leave the process
    made = several(target, *(f"y{i}[N] = {form} where N in 5" for i, form in enumerate(forms)))
    same(np.stack(made(f32(4, 5, 6))), np.stack([f32(4, 5, 6, -1, -1)] * 4))


@pytest.mark.parametrize("read, edge", [("x[N + 2]", "end"), ("x[N - 1]", "start"), ("x[2 * N]", "end")])
def test_a_read_past_an_edge_is_refused(read, edge, target):
    with pytest.raises(RangeError, match=f"passes the {edge}") as caught:
        ricci.op(f"y[N] = {read} - x[N]", target=target)(whole(6))
    assert f"`{read}`" in str(caught.value)
    assert "`where`" in str(caught.value)


def test_a_wrong_rank_or_an_unknown_name_is_pointed_at(target):
    with pytest.raises(ArgumentError, match=r"`x` has rank 3.*\n.*\n +\^{7}\n"):
        ricci.op("y[N] +=! x[N, K]", target=target)(whole(2, 3, 4))
    with pytest.raises(ArgumentTypeError, match=r"nothing defines the tensor `bias`.*\n.*\n +\^{4}\n"):
        ricci.op("y[N] = x[N] + bias[N]", target=target)(whole(2))


@pytest.mark.parametrize("dtype", [np.int8, np.int32, np.int64, np.float32])
def test_division_follows_python(dtype, target):
    made = several(target, "q[N] = a[N] // b[N]", "r[N] = a[N] % b[N]")
    results = made(np.array([-7, 7, -7], dtype), np.array([3, -3, -3], dtype))
    same(np.stack(results), np.array([[-3, -3, 2], [2, -2, -1]], dtype))


def test_folded_division_follows_python(target):
    forms = [f"({a} {sign} {b})" for sign in ("//", "%") for a, b in [(-7, 3), (7, -3), (-7, -3)]]
    choice = " else ".join(f"{form} if N == {number}" for number, form in enumerate(forms))
    same(ricci.op(f"y[N] = {choice} else 0 where N in 6", target=target)(), i32(-3, -3, 2, 2, -2, -1))


def test_algebra_keeps_nan_and_infinity(target):
    forms = ["x[N] * 0", "x[N] - x[N]", "0 * x[N] + 0", "x[N] / x[N] - 1", "x[N] + -x[N]"]
    made = several(target, *(f"y{i}[N] = {form}" for i, form in enumerate(forms)))
    same(np.stack(made(f32(np.inf, np.nan, 3))), np.stack([f32(np.nan, np.nan, 0)] * 5))


def test_long_sums_stay_accurate(target):
    total = ricci.op("y[] +=! x[N]", target=target)
    same(total(np.ones(5000, np.float16)), np.array(5000, np.float16))
    assert total(np.ones(4096, ml_dtypes.bfloat16)) == 4096
    assert total(np.full(2**22, 0.1, np.float32)) == pytest.approx(0.1 * 2**22, rel=1e-4)


def test_long_column_sums_stay_accurate(target):
    sums = ricci.op("y[C] +=! x[N, C]", target=target)(np.full((2**19, 3), 0.1, np.float32))
    np.testing.assert_allclose(sums, 0.1 * 2**19, rtol=1e-4)


@pytest.mark.parametrize("masked", [4096, 70_000])
def test_softmax_of_masked_rows(masked, target):
    x = np.full((3, masked + 2), -np.inf, np.float32)
    x[0, -2:] = x[1, :2] = 0
    expected = np.where(x == 0, np.float32(0.5), np.float32(0))
    expected[2] = np.nan
    same(ricci.op(SOFTMAX, target=target)(x), expected)


def test_a_bound_that_depends_on_sizes_is_checked_at_the_call(target):
    made = ricci.op("y[N] +=! q[S // 8, N] * x[S]", ["q=int32[L, N]", "x=int32[S]"], target=target)
    q, x = whole(3, 5, dtype=np.int32), whole(17, dtype=np.int32)
    same(made(q, x), x @ q.repeat(8, 0)[:17])
    with pytest.raises(RangeError, match=r"`q\[S // 8, N\]` passes the end .* size is 2"):
        made(q[:2], x)


def test_a_fault_in_the_data_raises_and_spares_the_next_call(target):
    made, x = ricci.op("y[N] = x[i[N]] // d[N]", target=target), i32(6, 8)
    for index in (2, -1, 2**40, -(2**63), 2**32):
        with pytest.raises(RangeError, match="outside dimension 0 of `x`, whose size is 2"):
            made(x, np.array([0, index]), i32(1, 1))
    with pytest.raises(DivisionError, match="divides by zero"):
        made(x, np.array([0, 1]), i32(1, 0))
    same(made(x, np.array([1, 0]), i32(2, 3)), i32(4, 2))


def test_a_stray_write_touches_no_neighbour(target):
    memory = np.zeros(6, np.float32)
    with pytest.raises(RangeError, match="`t`"):
        ricci.op("t[i[N]] +=. 1", target=target)(memory[2:4], i32(-1, 2, 2**30))
    assert not memory.any()


def test_saturating_functions(target):
    x = f32(-200, 60, 200, -np.inf, np.inf, -3e38, 3e38)
    made = several(
        target, "t[N] = tanh(x[N])", "e[N] = erf(x[N])", "s[N] = sigmoid(x[N])", "c[N] = normcdf(x[N])"
    )
    close(np.stack(made(x)), np.stack([np.sign(x), np.sign(x), x > 0, x > 0]), 1e-7)


@pytest.mark.parametrize("dtype", [np.float32, np.int32])
def test_padding_contributes_the_identity(dtype, target):
    made = several(
        target, "a[] >=! x[N]", "b[] +=! x[N] + 1", "c[] <=! -x[N]", "d[] argmax=! x[36 - N] where N in 37"
    )
    assert [result.item() for result in made(np.arange(-2, -39, -1).astype(dtype))] == [-2, -703, 2, 36]


@pytest.mark.parametrize("dtype", [np.int8, np.int16, np.int32])
def test_a_negation_survives_nested_minima(dtype, target):
    """ptxas once lost the sign as it joined two of them into one instruction."""
    if target == "opencl" or (target not in ("cuda", "reference") and dtype is not np.int8):
        only_if_thorough()
    a, b, c = np.random.default_rng(0).integers(-100, 100, (3, 40, 24)).astype(dtype)
    negations = ["-a[N, K]", "0 - a[N, K]", "a[N, K] * -1", "bitwise_not(a[N, K]) + 1", "a[N, K] // -1"]
    for negation in negations:
        made = several(
            target,
            f"p[N] min=! {negation}",
            f"q[N, K] = max(max(b[N, K], {negation}), c[N, K])",
            f"r[N, M] min=! {negation} + b[M, K]",
            "s[N, M] max=! a[N, K] - b[M, K]",
        )
        pairs = b[None] - a[:, None]
        expected = (-a).min(1), np.maximum(np.maximum(b, -a), c), pairs.min(2), (-pairs).max(2)
        for result, wanted in zip(made(a=a, b=b, c=c), expected, strict=True):
            np.testing.assert_array_equal(result, wanted)


@pytest.mark.parametrize("dtype", [np.float32, np.int32])
def test_min_plus_of_ragged_tiles(dtype, target):
    made = ricci.op("c[M, N] <=! a[M, K] + b[K, N]", target=target)
    same(made(np.full((33, 17), 2, dtype), np.full((17, 65), 3, dtype)), np.full((33, 65), 5, dtype))


def test_semirings_do_not_share_a_cache_entry(target):
    a, b = whole(9, 7), whole(7, 11)
    sums, products = a[:, :, None] + b, a[:, :, None] * b
    cases = [
        ("+", "*", products.sum(1)),
        (">", "+", sums.max(1)),
        ("<", "+", sums.min(1)),
        (">", "*", products.max(1)),
    ]
    for add, multiply, expected in cases:
        same(ricci.op(f"c[M, N] {add}=! a[M, K] {multiply} b[K, N]", name="c", target=target)(a, b), expected)


def test_empty_tensors(target):
    matmul = ricci.op(MATMUL, target=target)
    same(matmul(whole(4, 0), whole(0, 5)), np.zeros((4, 5), np.float32))
    same(matmul(whole(0, 3), whole(3, 5)), np.zeros((0, 5), np.float32))
    made = several(
        target, "p[N] *=! x[N, K]", "a[N] &=! x[N, K]", "o[N] |=! x[N, K]", "s[N] logsumexp=! x[N, K]"
    )
    same(np.concatenate(made(whole(1, 0))), f32(1, 1, 0, -np.inf))
    same(ricci.op("t[i[N]] +=. 1", target=target)(f32(3), i32()), f32(3))
    with pytest.raises(RangeError, match="size is 0"):
        ricci.op("y[N] = x[i[N]]", target=target)(f32(), i32(0))


@pytest.mark.parametrize("operator", [">=", "<=", "argmax=", "argmin="])
def test_the_best_of_nothing_is_an_error(operator, target):
    with pytest.raises(ArgumentError, match="of nothing"):
        ricci.op(f"y[N] {operator}! x[N, K]", target=target)(whole(4, 0))


@pytest.mark.parametrize("rows, depth, columns", [(3, 13, 5), (16, 32, 16)])
def test_an_operand_that_starts_one_element_into_its_buffer(rows, depth, columns, target):
    a = whole(rows * depth + 1, dtype=np.float16)[1:].reshape(rows, depth)
    b = whole(depth, columns, dtype=np.float16)
    same(ricci.op(MATMUL, target=target)(a, b), a @ b)


@pytest.mark.parametrize("huge_target", HUGE_TARGETS)
def test_offsets_past_32_bits(huge_target):
    x = np.zeros((32769, 65536), np.int8)  # pages that are only read cost no memory
    x[0, 5], x[16384, 77], x[32767, -1], x[32768, 3], x[32768, -1] = 1, 2, 3, 4, 5
    expected = np.zeros(32769, np.int8)
    expected[[0, 16384, 32767, 32768]] = 1, 2, 3, 5
    row_max = ricci.op("y[N] >=! x[N, C]", target=huge_target)
    same(row_max(x), expected)
    same(row_max(x[::32768, :8]), np.array([1, 4], np.int8))


@pytest.mark.parametrize("huge_target", HUGE_TARGETS)
def test_a_very_long_side(huge_target):
    a, b = f32([0, 3], [2, -1]), np.resize(whole(1009), (2, 20_000_000))
    expected = np.maximum(a[:, :1] + b[0], a[:, 1:] + b[1])
    max_plus = ricci.op(MAX_PLUS, target=huge_target)
    assert np.array_equal(max_plus(a, b), expected)
    assert np.array_equal(max_plus(b.T, a.T), expected.T)


VIEWS = {
    "transposed": whole(19, 6).T,
    "stepped": whole(12, 57)[::2, ::3],
    "reversed": whole(6, 19)[::-1, ::-1],
    "broadcast rows": np.broadcast_to(whole(19), (6, 19)),
    "broadcast columns": np.broadcast_to(whole(6, 1), (6, 19)),
}


@pytest.mark.parametrize("name", VIEWS)
def test_views(name, target):
    x = VIEWS[name]
    doubled, sums = several(target, "d[N, C] = x[N, C] * 2", "s[N] +=! x[N, C] * C")(x)
    same(doubled, x * 2)
    same(sums, x @ np.arange(19, dtype=np.float32))


def test_a_lazily_negated_tensor(target):
    torch = pytest.importorskip("torch")
    both = torch.complex(torch.zeros(5), torch.arange(5.0))
    made = ricci.op("y[N] = x[N] + 1", target=target)
    assert both.conj().imag.is_neg()
    for x in (both.imag, both.conj().imag, both.imag):
        assert torch.equal(made(x), x + 1)


def test_out_that_overlaps_an_input(target):
    flipped = ricci.op("y[N] = x[x.size(0) - 1 - N] + x[N] * 2", target=target)
    for shift in (0, 1, 99):
        memory = whole(200)
        x = memory[:100].copy()
        same(flipped(memory[:100], out=memory[shift : shift + 100]), x[::-1] + x * 2)


def test_no_name_reaches_the_generated_code(target):
    names = ["int", "float", "half", "kernel", "main", "threadIdx", "__global", "class"]
    text = f"void[NULL] = {' + '.join(f'{name}[NULL]' for name in names)} + double * NULL.val()"
    declared = [*(f"{name}=float32[INFINITY]" for name in names), "double=float32"]
    made = ricci.op(text, declared, name="*/ #error", target=target)
    same(made(*[f32(1, 2, 3)] * 8, 0.5), f32(9.5, 17.5, 25.5))


def test_an_update_in_place_happens_once_in_each_call(target):
    t, update = np.zeros(3, np.float32), ricci.op("t[i[N]] +=. 1", target=target)
    update.explain(t, i32(0, 2, 2))
    for calls in (1, 2):
        assert update(t, i32(0, 2, 2)) is t
        same(t, f32(1, 0, 2) * calls)


def test_results_are_kept_apart_across_calls_and_threads(target):
    made = ricci.op("s[C] +=! x[N, C]; y[N] +=! x[N, C] * s[C] * k", target=target)
    inputs = [whole(24, 40, seed=seed) for seed in range(8)]

    def work(seed):
        return [made(inputs[seed], seed + repeat) for repeat in range(10)]

    with ThreadPoolExecutor(8) as threads:
        kept = list(threads.map(work, range(8)))
    for seed, (x, results) in enumerate(zip(inputs, kept)):
        same(np.stack(results), np.stack([x @ x.sum(0) * (seed + repeat) for repeat in range(10)]))


def test_a_kernel_may_be_left_with_no_arrays(target):
    text = "a[N] |=! x[N, C] == 3; b[] min=! a[N].cast(`int32`); y[] +=! bitwise_and(b[], 6).when(a[N])"
    assert ricci.op(text, target=target)(np.zeros((2, 0), np.float32)) == 0
