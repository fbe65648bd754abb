"""Scans, recurrences, ragged axes and `argtop` mean what plain loops do, on every target."""

import numpy as np
import pytest

import ricci
from ricci.errors import ArgumentError, LimitError, NotationError, RangeError
from tests.support.effort import on_opencl_only_if_thorough, only_if_thorough
from tests.support.gradients import check_gradient
from tests.support.sequences import CASES, RAGGED, RECURRENCES, check, largest

_CSR = RAGGED["matrix by vector"].text
_LINEAR = "h[T] = a[T] * h[T - 1].outside(0.0) + x[T]"
_SMOOTH = [name for name, case in CASES.items() if case.is_smooth]


@pytest.mark.parametrize("name", CASES)
def test_values(name, target):
    if target == "opencl" and len(name) % 3:  # the stand-in runs the same schedules
        only_if_thorough()
    case = CASES[name]
    check(case, ricci.op(case.text, target=target), case.draw(np.random.default_rng(0), 3, 41, 11))


@pytest.mark.parametrize("name", CASES)
def test_axes_of_one_point(name):
    case = CASES[name]
    for sizes in [(1, 1, 1), (2, 1, 2), (1, 2, 1)]:
        check(case, ricci.op(case.text, target="reference"), case.draw(np.random.default_rng(1), *sizes))


def _differentiable(case, target, sizes):
    op, arrays = ricci.op(case.text, target=target), case.draw(np.random.default_rng(2), *sizes)
    arguments = {name: arrays[name] for name in op._script.parameters}
    return op, arguments, [name for name, array in arguments.items() if array.dtype.kind == "f"]


@pytest.mark.parametrize("name", _SMOOTH)
def test_first_and_second_derivatives(name):
    check_gradient(*_differentiable(CASES[name], "reference", (2, 6, 3)), np.random.default_rng(3), order=2)


@pytest.mark.parametrize("name", ["logsumexp", "linear", "viterbi", "diffusion", "matrix by matrix"])
def test_compiled_gradients(name, compiled_target):
    on_opencl_only_if_thorough(compiled_target)
    found = []
    for target in ("reference", compiled_target):
        op, arguments, wrt = _differentiable(CASES[name], target, (2, 35, 5))
        given = [x.astype(np.float32) if x.dtype.kind == "f" else x for x in arguments.values()]
        weights = np.random.default_rng(4).standard_normal(
            CASES[name].expected(**arguments).shape, np.float32
        )
        gradients = op.grad(wrt)(*given, weights)
        found.append(gradients if len(wrt) > 1 else [gradients])
    for expected, gradient in zip(*found, strict=True):
        np.testing.assert_allclose(gradient, expected, rtol=1e-4, atol=1e-4)


def test_a_running_product_has_a_gradient_at_zeros():
    gradient = ricci.op("y[T] *=! x[T] scan T").grad(["x"])(
        np.float32([2, 0, 3, 0, 5]), np.ones(5, np.float32)
    )
    assert gradient.tolist() == [1, 8, 0, 0, 0]


def test_a_state_keeps_its_digits_when_the_result_is_narrow(target):
    op, ones = ricci.op("h[T] = h[T - 1].outside(0) + x[T]", target=target), np.ones(5000, np.float16)
    np.testing.assert_array_equal(op(ones), np.arange(1, 5001).astype(np.float16), strict=True)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64"])
@pytest.mark.parametrize(
    "step",
    [
        "x[T] * h[T - 1].outside(0.0)",
        "x[T] + tanh(h[T - 1] if T else 1.0)",
        "max(h[T - 1].outside(-inf), x[T])",
    ],
)
def test_a_recurrence_has_the_type_of_its_operands(step, dtype):
    assert f"h={dtype}[4]" in str(
        ricci.op(f"h[T] = {step}", [f"x={dtype}[4]"], target="cuda:sm_90a").explain()
    )


def test_a_read_may_be_clamped_to_earlier_steps():
    op = ricci.op("h[T] = h[min(p[T], T - 1)].outside(0) + scan")
    assert op(np.array([0, 5, 0, 9]), 1).tolist() == [1, 2, 2, 3]


def test_the_type_of_a_recurrence_may_be_stated(target):
    text = "f[T]: int64 = f[T - 1] + f[T - 2] if T > 1 else T where T in 91"
    assert ricci.op(text, target=target)()[90] == 2880067194370816120


def test_a_parallel_scan_treats_non_finite_values_as_the_steps_do(target):
    op, a, x = ricci.op(_LINEAR, target=target), np.full(700, 4, np.float32), np.zeros(700, np.float32)
    x[690] = 1  # by then the product of all `a` is infinite
    np.testing.assert_array_equal(op(a, x), [0] * 690 + [4.0**n for n in range(10)])
    a[[0, 300, 301]], a[400:] = (np.nan, np.nan, 0), 1
    assert np.isnan(op(a, x)).all()
    a[0] = 1
    np.testing.assert_array_equal(np.isnan(op(a, x)), np.arange(700) >= 300)


def test_a_nan_survives_coefficients_whose_product_is_nan(target):
    a, x = np.tile(np.float32([1e30, 1e30, 0, 1]), 200), np.zeros(800, np.float32)
    x[3] = np.nan
    assert np.isnan(ricci.op(_LINEAR, target=target)(a, x)[3:]).all()


def test_the_gradient_of_a_recurrence_checks_the_indices_that_it_uses(target):
    op, ones = ricci.op(_LINEAR.replace("a[T]", "a[i[T]]"), target=target), np.ones(3, np.float32)
    assert op.grad(["x"])(ones, np.array([0, 2, 1]), ones, ones).tolist() == [3, 2, 1]
    with pytest.raises(RangeError, match=r"a\[i\[T\]\]"):
        op.grad(["x"])(ones, np.array([0, 3, 1]), ones, ones)


def test_a_parallel_scan_checks_no_index_that_the_first_step_skips(target):
    text = "h[T] = h[T - 1].when([T > 0, a[i[T]] > 0], 0.0) + x[T]"
    ones, places = np.ones(40, np.float32), np.array([-1] + [0] * 39)
    np.testing.assert_array_equal(ricci.op(text, target=target)(ones, places, ones), ones.cumsum())


@pytest.mark.parametrize("guard", ["K < 2", "K + H < 2"])
def test_the_gradient_of_a_shared_cache_ignores_unused_pages(guard, target):
    op = ricci.op(f"y[H] +=! (q[H] * k[page[K]] * v[page[K]]).when({guard}, 0.0)", target=target)
    ones = np.ones(2, np.float32)
    found = op.grad(["k"])(ones, ones, np.array([1, 0, -7]), ones, ones)
    assert found.tolist() == [1 if "H" in guard else 2, 2]


def test_a_nan_stays_in_its_segment(target):
    x, goes_on = np.ones(300, np.float32), np.arange(300) % 100 > 0
    x[[7, 150]] = np.nan, np.inf
    found = ricci.op(RECURRENCES["segments"].text, target=target)(x, goes_on)
    np.testing.assert_array_equal(found, x.reshape(3, 100).cumsum(1).ravel())


@pytest.mark.parametrize(
    "offsets", [[0, 3, 2, 4], [-1, 0, 2, 4], [0, 1, 2, 5], [0, 0, 2**40, 4], [5, 5, 5, 5]]
)
def test_bad_offsets_raise(offsets, target):
    op, val = ricci.op(_CSR, target=target), np.ones(4, np.float32)
    with pytest.raises(RangeError, match="must not fall, and must lie between 0 and 4"):
        op(val, val, np.arange(4), np.array(offsets))
    assert op(val, val, np.arange(4), np.array([0, 0, 3, 4])).tolist() == [0, 3, 1]


@pytest.mark.parametrize("terms", [0, 1])
def test_offsets_are_checked_however_few_the_terms(terms, target):
    op, val = ricci.op(_CSR, target=target), np.ones(terms, np.float32)
    arguments = val, np.ones(3, np.float32), np.zeros(terms, np.int32)
    assert op(*arguments, np.array([0, 0, terms])).tolist() == [0, terms]
    with pytest.raises(RangeError, match="must not fall"):
        op(*arguments, np.array([0, 0, terms + 1]))


def test_only_the_terms_of_a_span_are_checked(target):
    op, val, col = ricci.op(_CSR, target=target), np.ones(4, np.float32), np.array([9, 0, 1, 9])
    assert op(val, val, col, np.array([1, 2, 3])).tolist() == [1, 1]
    with pytest.raises(RangeError, match=r"x\[col\[J\]\]"):
        op(val, val, col, np.array([1, 2, 4]))


def test_a_ragged_write_sees_the_old_values(target):
    op = ricci.op("t[J] =. t[ptr[R]] + 1 where J in range(ptr[R], ptr[R + 1])", target=target)
    assert op(np.arange(7, dtype=np.int32), np.array([1, 4, 4, 6])).tolist() == [0, 2, 2, 2, 5, 5, 6]


def test_work_follows_the_terms():
    rows = 2**20  # and as many terms, so visiting every pair would take days
    ones, places = np.ones(rows, np.float32), np.arange(rows + 1, dtype=np.int32)
    op = ricci.op(_CSR)
    np.testing.assert_array_equal(op(ones, ones, places[:-1], places), ones)
    np.testing.assert_array_equal(op.grad(["x"])(ones, ones, places[:-1], places, ones), ones)


def test_a_long_row_is_summed_accurately():
    op = ricci.op("y[R] +=! x[J] where J in range(ptr[R], ptr[R + 1])")
    np.testing.assert_allclose(op(np.full(2**22, 0.1, np.float32), np.array([0, 2**22])), [0.1 * 2**22], 1e-4)


@pytest.mark.parametrize(
    ("dtype", "length", "count"), [("float32", 5003, 64), ("int64", 2500, 3), ("uint8", 64, 64)]
)
def test_the_largest_of_long_rows(dtype, length, count, target):
    on_opencl_only_if_thorough(target)
    x = np.random.default_rng(5).integers(0, 200, (3, length)).astype(dtype)
    x[1, 2:] = -np.inf if dtype == "float32" else np.iinfo(dtype).min
    found = ricci.op(f"i[T, J] argtop=! x[T, E] where J in {count}", target=target)(x)
    np.testing.assert_array_equal(found, largest(x, count), strict=True)


def test_the_number_of_ranks_and_of_terms_may_change():
    op, rng = ricci.op("i[J] argtop=! x[E] where J in count"), np.random.default_rng(6)
    for length, count in [(9000, 5), (8000, 64), (70, 64), (3, 0), (1, 1)]:
        x = rng.standard_normal(length, np.float32)
        np.testing.assert_array_equal(op(x, count), largest(x, count))
    with pytest.raises(LimitError, match="the 65 largest; the limit is 64"):
        op(np.ones(99, np.float32), 65)
    with pytest.raises(ArgumentError, match="the 4 largest of 3 terms"):
        op(np.ones(3, np.float32), 4)


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("h[T] = h[T + 0] + x[T]", r"`h\[T \+ 0\]` is not provably earlier"),
        ("h[T] = h[T + 1].outside(0.0) + x[T]", "not provably earlier"),
        ("h[T] = h[i[T]] + x[T]", "not provably earlier"),
        ("h[T] +=! h[P].when(P <= T, 0.0) * x[T]", "not provably earlier"),
        ("h[T] = h[T // 2] + x[T]", "not provably earlier"),
        (
            "h[T, J] = h[T - 1, J].outside(0.0) + h[T, J - 1].outside(0.0) + x[T] * x[J]",
            "along `T`, as the reads",
        ),
        ("h[T] = h[T - 1] + x[T]", "passes the start"),
        ("h[] = h[] + 1", "the element being made"),
        ("h[T] = h[T - 1, 0] + x[T]", "has rank 1"),
        ("h[T] = x[T] + h.size(0)", "nothing defines the tensor `h`"),
        ("h[T] = h[T - 1].outside(0.0)", "nothing gives `T` an extent"),
        ("y[T] +=! x[T] scan t", "a scan runs along one axis"),
        ("y[T] = x[T] scan T", "a scan needs a reduction"),
        ("y[] +=! x[T] scan T", "`T` is not on the left"),
        ("y[T] +=! x[T] scan Q", "`Q` is not on the left"),
        ("y[T, U] +=! x[T] * x[U] scan T, U", "a scan runs along one axis"),
        ("y[T] +=! y[T - 1].outside(0.0) + x[T] scan T", "a scan does not go with a read"),
        ("y[J] = x[J] where J in range(2, 4)", "cannot index a new tensor"),
        ("y[] +=! x[J] * x[K] where J in range(K)", "cannot depend on `K`"),
        ("y[] +=! x[J] where J in range(J)", "cannot depend on `J`"),
        ("y[] +=! x[J] * x[K] where J in range(2), K in range(2)", "at most one `range`"),
        ("y[] +=! x[J] where J in range(0, 4, 2)", "takes a start and a stop"),
        ("y[] +=! x[J] where J in range(x[0])", "is an integer"),
        ("y[] +=! x[J] where J in range(3, 9)", "must lie between 0 and 8"),
        ("y[] +=! x[J] where J in range(3), J in 4", "given an extent twice"),
        (
            "y[R] +=! x[J] * x[R] where J in range(i[R], i[R + 1])",
            "8 in dimension 0 of `x`, but 7 by the offsets",
        ),
        ("y[T] argtop=! x[T]", "exactly one axis that stands only on the left"),
        ("y[J] argtop=! x[T] where J in 9", "the 9 largest of 8 terms"),
    ],
)
def test_errors(text, problem):
    with pytest.raises((NotationError, ArgumentError, RangeError), match=problem):
        ricci.op(text, ["x=float32[8]", "i=int32[8]"])
