"""NumPy arrays of any layout, and other libraries' through DLPack."""

import itertools
from types import SimpleNamespace

import numpy as np
import pytest

import ricci
from ricci.errors import ArgumentTypeError
from tests.notation.examples import f32, same, whole


class Foreign:
    """An array that speaks only DLPack."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


class Standard(Foreign):
    def __array_namespace__(self):
        return SimpleNamespace(from_dlpack=Standard)


def test_one_op_meets_many_layouts_of_one_shape():
    made = ricci.op("y[A, B] +=! x[A, B, C] * C")
    for order, step in itertools.product([(0, 1, 2), (2, 0, 1), (1, 0, 2)], (1, -1, 2)):
        x = whole(5, 5, 5 * abs(step))[:: -1 if step < 0 else 1, :, ::step].transpose(order)
        for _ in range(2):
            same(made(x), x @ np.arange(5, dtype=np.float32))


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
def test_unusual_numpy_arrays(target):
    x, made = whole(2, 6), ricci.op("y[N, M] = x[N, M] + 1", target=target)
    record = np.zeros(x.shape, [("tag", np.int8), ("value", np.float32)])
    record["value"] = x
    unaligned = np.frombuffer(b"\0" + x.tobytes(), np.float32, offset=1).reshape(x.shape)
    for array in (x, record["value"], unaligned, x.astype(x.dtype.newbyteorder()), np.matrix(x)):
        for _ in range(2):
            same(made(array), x + 1)


def test_overlapping_windows():
    windows = np.lib.stride_tricks.sliding_window_view(whole(40), 9)
    same(ricci.op("y[N] +=! x[N, K]")(windows), windows.sum(1))


def test_a_numpy_scalar_is_a_tensor_of_rank_zero():
    same(ricci.op("y[] = x[] * 2")(np.int16(4)), np.array(8, np.int16))


def test_dlpack_arrays_come_back_in_their_own_library(target):
    made, x = ricci.op("y[N] = x[N] * 2", target=target), whole(8)[::2]
    for _ in range(2):
        same(made(Foreign(x)), x * 2)
        result = made(Standard(x))
        assert isinstance(result, Standard)
        same(result.array, x * 2)


@pytest.mark.skipif(np.lib.NumpyVersion(np.__version__) < "2.2.5", reason="DLPack arrays arrive read-only")
def test_dlpack_arrays_are_written_in_place():
    t, out = Foreign(f32(1, 2)), Foreign(f32(0, 0))
    assert ricci.op("t[N] +=. 1")(t) is t
    assert ricci.op("y[N] = x[N] * 2")(t, out=out) is out
    same(out.array, f32(4, 6))


def test_a_dlpack_array_that_cannot_be_exported():
    with pytest.raises(ArgumentTypeError, match="`x` cannot be read through DLPack"):
        ricci.op("y[N] = x[N]")(Foreign(np.array(["a"])))
