"""The built-in ops, against their formulas in float64."""

import pickle

import numpy as np
import pytest

import ricci
from tests.support.toolchains import require_target

TOLERANCES = {"f32": 2e-5, "f16": 2e-3}


class Case:
    def __init__(self, target, suffix):
        self.target, self.suffix = target, suffix
        self.dtype, self.random = np.dtype(f"float{suffix[1:]}"), np.random.default_rng(0)

    def draw(self, *shape, dtype=None):
        return self.random.standard_normal(shape).astype(dtype or self.dtype)

    def check(self, kind, args, expected, written=None):
        placed = [ricci.asarray(x, self.target) if isinstance(x, np.ndarray) else x for x in args]
        result = getattr(ricci.ops, f"{kind}_{self.suffix}")(*placed)
        assert written is None or result is placed[written]
        assert (result.dtype, result.shape) == (self.dtype, expected.shape)
        tolerance = TOLERANCES[self.suffix]
        np.testing.assert_allclose(result.numpy(), expected, rtol=tolerance, atol=tolerance)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def place(request):
    return require_target(request.param)


@pytest.fixture(params=TOLERANCES)
def case(request, place):
    return Case(place, request.param)


def wide(x):
    return x.astype(np.float64)


def test_gemm(case):
    a, b = case.draw(5, 33), case.draw(33, 7)
    case.check("gemm", (a, b), wide(a) @ wide(b))


@pytest.mark.parametrize("sum_shape", [(), (1,)])
def test_rmsnorm(case, sum_shape):
    x, weight = case.draw(40, dtype=np.float32) / 100, case.draw(40)  # small, so that the epsilon shows
    total = np.full(sum_shape, x @ x, np.float32)
    expected = wide(x) / np.sqrt(np.mean(wide(x) ** 2) + 1e-5) * weight
    case.check("rmsnorm", (x, total, weight, 1 / 40), expected)


def test_rotary_turns_the_two_halves(case):
    x, frequencies = case.draw(3, 2, 5), (100.0 ** -np.linspace(0, 1, 5)).astype(case.dtype)
    turned = (wide(x[:, 0]) + 1j * wide(x[:, 1])) * np.exp(17j * wide(frequencies))
    args = x, np.tile(frequencies, 2), case.draw(3, 10), 17
    case.check("rotary", args, np.hstack([turned.real, turned.imag]), written=2)


def test_rotate_turns_neighbours(case):
    x, frequencies = case.draw(18), (100.0 ** -np.linspace(0, 1, 9)).astype(case.dtype)
    turned = wide(x).view(np.complex128) * np.exp(17j * wide(frequencies))
    case.check("rotate", (frequencies[None], x, case.draw(18), 17), turned.view(np.float64), written=2)


@pytest.mark.parametrize("scale_type", [np.float32, np.float16])
def test_attention(case, scale_type):
    q, k, v = case.draw(3, 8), case.draw(11, 3, 8), case.draw(11, 3, 8)
    for length in (1, 11):
        weights = np.exp(np.einsum("hd,shd->hs", wide(q), wide(k[:length])) * 0.375)
        expected = np.einsum("hs,shd->hd", weights / weights.sum(1, keepdims=True), wide(v[:length]))
        case.check("attention", (q, k[:length], v[:length], np.array([0.375], scale_type)), expected)


def test_a_rotation_may_overwrite_its_input():
    x = np.array([1, 0, 0, 2], np.float32)
    ricci.ops.rotate_f32(np.ones((1, 2), np.float32), x, x, np.pi / 2)
    np.testing.assert_allclose(x, [0, 1, -2, 0], atol=1e-6)


@pytest.mark.parametrize(
    "name, shapes",
    [
        ("rotary_f32", [(3, 2, 4), (6,), (3, 6)]),
        ("rotary_f32", [(3, 2, 4), (10,), (3, 10)]),
        ("rotate_f32", [(1, 4), (9,), (9,)]),
        ("rotate_f32", [(1, 4), (6,), (6,)]),
        ("rmsnorm_f32", [(4,), (2,), (4,)]),
    ],
)
def test_sizes_that_do_not_fit_are_refused(name, shapes):
    with pytest.raises(ricci.Error, match="size"):
        getattr(ricci.ops, name)(*(np.ones(shape, np.float32) for shape in shapes), 1.0)


def test_an_op_of_two_forms_explains_and_copies_both():
    x, total = np.full(4, 2, np.float32), np.array([16], np.float32)
    rmsnorm = pickle.loads(pickle.dumps(ricci.ops.rmsnorm_f32))
    assert "sum_of_squares=float32[1]" in rmsnorm.explain(x, total, x, 0.25).inputs
    assert rmsnorm.source(x, total, x, 0.25) and rmsnorm.tune(x, total, x, 0.25, trials=1) is rmsnorm
    by_name = {"sum_of_squares": total, "weight": x, "inverse_count": 0.25}
    np.testing.assert_allclose(rmsnorm(x, **by_name), 2, rtol=1e-5)
