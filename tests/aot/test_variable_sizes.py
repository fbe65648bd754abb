"""Packages of ops whose sizes do more than give a shape."""

import numpy as np
import pytest

import ricci
from ricci.errors import RangeError
from tests.support.packages import HERE

X = ["x=float32[n]"]


@pytest.fixture
def packaged(tmp_path):
    def package(op, **options):
        ricci.package(op, tmp_path / "op.ricci", targets=[HERE], **options)
        return ricci.load(tmp_path / "op.ricci")

    return package


@pytest.mark.parametrize("extent", ["n", "n * 2", "(n + 7) // 8 * 8"])
def test_an_output_with_the_type_of_an_axis(extent, packaged):
    loaded = packaged(ricci.op(f"y[N] = N + x[0] where N in {extent}", ["x=int32[n]"]))
    for n in (3, 70_001):
        expected = np.arange(eval(extent), dtype=np.int32) + 1
        np.testing.assert_array_equal(loaded(np.ones(n, np.int32)), expected, strict=True)


def test_a_size_that_would_change_the_type_is_refused(packaged):
    loaded = packaged(ricci.op("y[] = N.val() where N in n:100"))
    assert [loaded(n) for n in (0, 2**31 - 1)] == [0, 2**31 - 1]
    with pytest.raises(ricci.Error, match="needs n <= 2147483647"):
        loaded(2**31)


def test_such_a_bound_may_be_near_the_example(packaged):
    loaded = packaged(ricci.op("y[] = N.val() where N in k * k * k"))
    assert [loaded(k) for k in (5, 1024, 1290)] == [125, 2**30, 1290**3]


def test_such_bounds_keep_the_proportions_of_the_hints(packaged):
    loaded = packaged(ricci.op("y[] = K.val() where K in c * h * w", ["x=int8[c:3, h:224, w:224]"]))
    assert loaded(np.zeros((3, 1080, 1920), np.int8)) == 3 * 1080 * 1920


@pytest.mark.parametrize("examples", [None, (np.zeros(9, np.float32), 2)])
def test_a_size_argument_without_a_hint(examples, packaged):
    windows = ricci.op("y[N] +=! x[N + K] where N in n - k + 1, K in k", X)
    loaded, x = packaged(windows, example_inputs=examples), np.arange(2000, dtype=np.float32)
    for k in (1, 2, 3, 1024):
        np.testing.assert_array_equal(loaded(x, k), np.convolve(x, np.ones(k), "valid"))


def test_a_gradient_whose_shape_is_a_size_argument(packaged):
    loaded = packaged(ricci.op("y[N] = x[0] where N in k", X).grad())
    assert loaded(np.zeros(2, np.float32), 3, np.float32([1, 2, 4])).tolist() == [7, 0]


def test_the_gradient_of_a_variable_window(packaged):
    loaded = packaged(ricci.op("y[N] +=! x[N * k + K] where N in n // k, K in k:2", X).grad())
    assert loaded(np.zeros(7, np.float32), 3, np.float32([1, 2])).tolist() == [1, 1, 1, 2, 2, 2, 0]


@pytest.mark.parametrize(
    "index, expected",
    [
        ("floor(N * 0.5)", lambda n: n // 2),
        ("N.cast(`int32`)", lambda n: n),
        ("bitwise_xor(N, 1)", lambda n: n ^ 1),
    ],
)
def test_floats_and_bits_in_a_subscript(index, expected, packaged):
    loaded = packaged(ricci.op(f"y[N] = x[{index}] where N in n", X))
    for size in (2, 6, 5000):
        np.testing.assert_array_equal(loaded(np.arange(size, dtype=np.float32)), expected(np.arange(size)))


def test_such_a_subscript_is_still_checked(packaged):
    loaded = packaged(ricci.op("y[N] = x[bitwise_xor(N, 1)] where N in n", X))
    with pytest.raises(RangeError):
        loaded(np.zeros(7, np.float32))
