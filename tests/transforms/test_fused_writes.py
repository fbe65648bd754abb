"""A pointwise write joins the kernel that computes its value, unless another point needs what it replaces."""

from random import Random

import ml_dtypes
import numpy as np
import pytest

import ricci
from ricci.errors import LimitError
from tests.support.effort import seeded
from tests.support.parameters import choosing, matrix_mix, random_mix
from tests.support.toolchains import STAND_IN, require_target

_PRODUCT = "g[M, N] +=! a[K, M] * b[K, N];"
_MOMENTUM = "u[M, N] = 2 * v[M, N] + g[M, N] + p[M, N]; q[M, N] = p[M, N] - u[M, N];"
_WRITES = "v[M, N] = u[M, N]; p[M, N] = q[M, N];"
_SHAPES = {"a": (300, 40), "b": (300, 72), "p": (40, 72), "v": (40, 72), "r": (72,), "s": (9, 9)}
# The kernels that each becomes, if no reduction is split.
_PROGRAMS = {
    "an epilogue": (_PRODUCT + _MOMENTUM + _WRITES, 1),
    "a later reader of the old value": (_PRODUCT + _MOMENTUM + "y[K, M] +=! b[K, N] * p[M, N];" + _WRITES, 3),
    "an operand": ("y[M, N] +=! p[M, J] * b[J, N] where J in 72; p[M, N] = y[M, N];", 2),
    "rows": ("t[N] +=! b[K, N]; y[N] = t[N] + r[N]; r[N] = 2 * r[N] - t[N];", 1),
    "a sum of the old value": ("y[N] +=! b[K, N] * r[N]; r[N] = y[N];", 2),
    "a map of the old value for each column": (
        "t[N] +=! b[K, N]; y[K, N] = t[N] + r[N] + b[K, N]; r[N] = t[N];",
        2,
    ),
    "a transposed reader": ("y[I, J] = s[J, I] + s[I, J]; s[I, J] = y[I, J];", 2),
    "a reader of the new value": ("r[N] = r[N] + 1; y[N] = 2 * r[N]; r[N] = y[N] + 1;", 2),
}


def _case(text, dtype=np.float32, shapes=_SHAPES):
    """Small integers, so that every order of a sum gives the same result."""
    random = np.random.default_rng(0)
    arrays = {n: random.integers(-1, 2, s).astype(dtype) for n, s in shapes.items() if f"{n}[" in text}
    return arrays, [f"{name}={array.dtype}{list(array.shape)}" for name, array in arrays.items()]


def _op(text, inputs, target):
    return ricci.op(text.rstrip(";"), inputs, outputs=["y"] if "y[" in text else ["p"], target=target)


def _check(text, arrays, inputs, target):
    outcomes = []
    for name in ("reference", target):
        own = {key: array.copy() for key, array in arrays.items()}
        outcomes.append([_op(text, inputs, name)(**own), *own.values()])
    for expected, found in zip(*outcomes):
        np.testing.assert_array_equal(found.astype(np.float32), expected.astype(np.float32))


@pytest.mark.parametrize("name", _PROGRAMS)
def test_what_joins(name):
    text, kernels = _PROGRAMS[name]
    assert len(_op(text, _case(text)[1], "cpu").explain().kernels) == kernels


@pytest.mark.parametrize("name", _PROGRAMS)
@pytest.mark.parametrize("device", ["cpu", STAND_IN, pytest.param("cuda", marks=pytest.mark.gpu)])
def test_any_parameters_give_the_interpreters_result(name, device):
    (text, _), target = _PROGRAMS[name], require_target(device)

    @seeded(1)
    def check(seed):
        try:
            with choosing(random_mix(Random(f"{name} {seed}"))):
                _check(text, *_case(text), target)
        except LimitError as error:
            assert "shared memory" in str(error)

    check()


def test_matrix_units_update_in_place(matrix_target):
    text, shapes = (
        _PRODUCT + _MOMENTUM + _WRITES,
        {"a": (64, 136), "b": (64, 72), "p": (136, 72), "v": (136, 72)},
    )
    arrays, inputs = _case(text, ml_dtypes.bfloat16, shapes)

    @seeded(1)
    def check(seed):
        with choosing(matrix_mix(Random(seed))):
            _check(text, arrays, inputs, matrix_target)

    check()


def test_sums_down_the_columns_still_join_the_rows_that_read_the_old_weights(compiled_target):
    text = """m[R] +=! x[R, C] * w[C]; y[R, C] = x[R, C] * w[C] - m[R];
        t[C] +=! x[R, C]; w[C] = w[C] + t[C];"""
    arrays, inputs = _case(text, shapes={"x": (1024, 256), "w": (256,)})
    assert _op(text, inputs, "cuda:sm_90a").explain().kernels[0].schedule == "rows and columns"
    _check(text, arrays, inputs, compiled_target)
