"""The schedules of recurrences, ragged axes and histograms, under random parameters and variable sizes."""

from contextlib import suppress
from itertools import pairwise
from random import Random

import numpy as np
import pytest

import ricci
from ricci.errors import LimitError, RangeError
from tests.support.effort import on_opencl_only_if_thorough, seeded
from tests.support.parameters import choosing, random_mix
from tests.support.sequences import CASES, RAGGED, RECURRENCES, check
from tests.support.toolchains import require_target


def _schedules(op, *arguments, **named):
    return [kernel.schedule for kernel in op.explain(*arguments, **named).kernels]


def _declared(name, array, rng):
    """Some sizes are variable, with hints that may mislead."""
    sizes = [
        f"{name}_{d}:{rng.choice([max(1, n), 64])}" if rng.random() < 0.3 else str(n)
        for d, n in enumerate(array.shape)
    ]
    return f"{name}={'float32' if array.dtype.kind == 'f' else array.dtype}[{', '.join(sizes)}]"


@seeded(24)
def test_random_parameters(seed, compiled_target):
    rng = Random(f"{compiled_target} {seed}")
    if compiled_target == "opencl" and seed % 4:  # PoCL compiles slowly
        return
    case = CASES[rng.choice(list(CASES))]
    sizes = rng.choice([1, 2, 5]), rng.choice([1, 2, 7, 33, 130]), rng.choice([1, 3, 8, 21, 40])
    arrays = case.draw(np.random.default_rng(seed), *sizes)
    inputs = [_declared(name, arrays[name], rng) for name in ricci.op(case.text)._script.parameters]
    try:
        with choosing(random_mix(rng)):
            check(case, ricci.op(case.text, inputs, target=compiled_target), arrays)
    except LimitError as error:
        assert "shared memory" in str(error)


@pytest.mark.parametrize("target_name", ["cpu:x86-64-v3", "cuda:sm_90a"])
def test_a_linear_recurrence_is_a_scan_only_where_rows_are_few(target_name):
    def schedules(*shape):
        inputs = [f"{name}=float32[{', '.join(map(str, shape))}]" for name in "ax"]
        return set(_schedules(ricci.op(RECURRENCES["linear"].text, inputs, target=target_name)))

    assert schedules(1, 64, 4) == {"scan"}
    assert schedules(64, 64, 4096) == {"recurrence"}


def test_one_long_linear_recurrence_is_shared_out(compiled_target):
    on_opencl_only_if_thorough(compiled_target)
    rng, count = np.random.default_rng(0), 150_001
    a, x = rng.choice(np.float32([-1, 1]), count), rng.integers(-3, 4, count).astype(np.float32)
    op = ricci.op("h[T] = a[T] * h[T - 1].outside(0.0) + x[T]", target=compiled_target)
    np.testing.assert_array_equal(op(a, x), a.cumprod() * (x * a.cumprod()).cumsum())


def test_a_state_too_large_for_the_chip_is_read_from_memory(compiled_target):
    case = RECURRENCES["diffusion"]
    op = ricci.op(case.text + "; y[T, I] = u[T, I] + 0.0", target=compiled_target)
    check(case, op, case.draw(np.random.default_rng(0), 1, 3, 2**18 + 1))
    assert "may not fit on chip" in op.explain(np.ones((3, 2**18 + 1), np.float32)).kernels[0].missed[0]


@pytest.mark.parametrize("reduction", ["+", "argmax"])
def test_long_rows_are_shared_out_among_blocks(reduction, compiled_target):
    rng, cell = np.random.default_rng(1), 3072
    lengths = [
        0,
        cell,
        cell + 1,
        2 * cell - 1,
        5 * cell,
        0,
        0,
        3,
        cell + 9,
        cell + 9,
        *rng.integers(0, 9, 70),
        9 * cell,
    ]
    ptr, x = np.cumsum([cell, *lengths]), rng.integers(-9999, 9999, 32 * cell, np.int32)
    op = ricci.op(f"y[R] {reduction}=! x[J] + R where J in range(ptr[R], ptr[R + 1])", target=compiled_target)
    rows = [x[start:stop] + row for row, (start, stop) in enumerate(pairwise(ptr))]
    expected = [
        r.sum() if reduction == "+" else start + np.argmax([*r, -99999]) for start, r in zip(ptr, rows)
    ]
    np.testing.assert_array_equal(op(x, ptr), expected)
    assert (
        compiled_target == "cpu" or compiled_target == "opencl" or _schedules(op, x, ptr).count("ragged") == 2
    )
    with pytest.raises(RangeError, match="must not fall"):
        op(x, ptr[::-1].copy())


@pytest.mark.parametrize(
    ("text", "most"),
    [
        ("h[T] = h[T - 1].outside(0) % 999983 + 1 where T in n; y[] max=! h[T]", 600_000),
        ("y[] +=! J % 2 * 2 where J in range(n)", 10**8),
    ],
)
def test_loops_that_a_driver_cuts_short_raise(text, most):
    op = ricci.op(text, target=require_target("vulkan"))
    with suppress(LimitError):
        assert op(most) == most
    assert op(1000) == 1000


def test_a_ranking_compares_stored_terms():
    op = ricci.op("s[E] = x[E] * x[E] + x[E] * x[0]; i[J] argtop=! s[E] where J in 3")
    assert _schedules(op, np.ones(9, np.float32)) == ["rows", "recurrence"]


def test_private_bins_leave_other_bins_alone():
    count = 2**17
    found = ricci.op("h[i[N]] +=. 1")(np.float32([-0.0, 0]), np.ones(count, np.int32))
    assert np.signbit(found[0]) and found[1] == count


def test_a_map_joins_a_ragged_reduction():
    case = RAGGED["matrix by matrix"]
    op, arrays = ricci.op(case.text), case.draw(np.random.default_rng(0), 2, 9, 5)
    assert _schedules(op, **arrays) == ["ragged"]


def test_a_ragged_gradient_under_a_mask_with_constant_lanes():
    """Two of the four lanes are padding, which can crash gcc 12."""
    ends = "a[] - 1, b[B] - 1"
    op = ricci.op(f"y[B] +=! (w[C, A] * A).when(x[B, A, C] < 1) where C in range(min({ends}), max({ends}))")
    w, x = np.ones((2, 2), "f"), np.array([[[0, 0], [2, 0]], [[2, 0], [0, 0]]], "f")
    got = op.grad(wrt=["w"])(w, x, np.array(1), np.array([3, 2]), np.array([3, 5], "f"))
    np.testing.assert_array_equal(got, [[0, 5], [0, 3]])


@pytest.mark.parametrize(
    ("dtype", "update", "ufunc"),
    [
        ("int32", "+=. 1", np.add),
        ("int64", "+=. 1", np.add),
        ("float32", "+=. w[N]", np.add),
        ("float32", ">=. w[N]", np.maximum),
    ],
)
def test_a_histogram_has_private_bins(dtype, update, ufunc, compiled_target):
    rng, count = np.random.default_rng(2), 2**17 + 3
    given = {
        "h": np.ones((3, 37), dtype),
        "i": rng.integers(0, 100, count),
        "w": rng.integers(-9, 99, count).astype(dtype),
    }
    op = ricci.op(f"h[i[N] // 37, i[N] % 37] {update}", target=compiled_target)
    given, expected = {name: given[name] for name in op._script.parameters}, np.ones(3 * 37, dtype)
    ufunc.at(expected, given["i"], given.get("w", 1))
    np.testing.assert_array_equal(op(**given).ravel(), expected)
    if compiled_target != "cpu":
        assert _schedules(op, **given) == ["scatter to private bins"]
    given["i"][-1] = 3 * 37
    with pytest.raises(RangeError):
        op(**given)
