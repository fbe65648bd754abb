"""`ricci.asarray` keeps arrays in a device's memory between ops."""

import copy
import pickle
from unittest import mock

import ml_dtypes
import numpy as np
import pytest
import torch

import ricci
from ricci import targets
from ricci.errors import AllocationError
from ricci.runtime.arrays.spares import Spares

_X = np.arange(-20, 22, dtype=np.float32).reshape(6, 7)


def test_a_chain_copies_nothing(compiled_target):
    x = ricci.asarray(_X.T, compiled_target)
    device = targets.find_device(x.target)
    assert compiled_target.startswith(x.target)
    centred = ricci.op("m[C] >=! x[N, C]; y[N, C] = x[N, C] - m[C] * scale")
    with mock.patch.object(device, "upload") as upload, mock.patch.object(device, "download") as download:
        for _ in range(2):  # the second call takes a shortcut
            product = ricci.tropical.matmul(centred(x, 2.0), ricci.op("y[C, N] = x[N, C]")(x))
    assert not upload.called and not download.called
    assert (product.shape, product.dtype, product.target) == ((7, 7), np.float32, x.target)
    left = _X.T - 2 * _X.T.max(0)
    np.testing.assert_array_equal(product.numpy(), (left[:, :, None] + _X).max(1))


def test_writes_and_out_stay_on_the_device(compiled_target):
    x, out = (ricci.asarray(a, compiled_target) for a in (_X[:, :6], np.zeros((6, 6), np.float32)))
    turned = ricci.op("y[N, C] = x[C, N] + 1")
    assert turned(x, out=out) is out
    assert turned(out, out=out) is out
    ricci.op("x[N, C] +=. y[N, C]")(x=x, y=out)
    np.testing.assert_array_equal(x.numpy(), 2 * _X[:, :6] + 2)


def test_a_long_chain_needs_two_arrays(compiled_target):
    x, step = ricci.asarray(_X, compiled_target), ricci.op("y[N, C] = x[N, C] + 1")
    device = targets.find_device(x.target)
    with mock.patch.object(device, "allocate", wraps=device.allocate) as allocate:
        for _ in range(20):
            x = step(x)
    assert allocate.call_count <= 2
    np.testing.assert_array_equal(x.numpy(), _X + 20)


def test_dropped_memory_is_bounded_and_given_up_when_needed():
    device = mock.MagicMock(**{"allocate.side_effect": ["a", "b", "c", AllocationError(), "d"]})
    spares, large = Spares(device), 600 << 20
    for memory in [spares.take(large), spares.take(large)]:
        spares.give(large, memory)
    assert device.free.call_args_list == [mock.call("b")] and not device.synchronize.called
    spares.give(8, spares.take(8))
    assert (device.free.call_count, device.synchronize.call_count) == (2, 1)
    assert spares.take(9) == "d" and device.free.call_args == mock.call("c")


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_outlives_its_original(duplicate):
    kept, other = duplicate(ricci.asarray(_X, "cpu")), ricci.asarray(-_X, "cpu")
    np.testing.assert_array_equal([kept.numpy(), other.numpy()], [_X, -_X])


def test_a_bad_index_is_raised_by_the_next_wait(compiled_target):
    x, i = (ricci.asarray(a, compiled_target) for a in (_X[0], np.array([0, 7])))
    with pytest.raises(IndexError):
        ricci.op("y[N] = x[i[N]]")(x, i)
        ricci.synchronize()
    ricci.synchronize()


@pytest.mark.parametrize(
    "values",
    [
        np.array(True),
        np.zeros((0, 3), np.int64),
        np.arange(5).astype(ml_dtypes.bfloat16),
        _X.astype(">i2")[::2],
    ],
    ids=["rank 0", "empty", "bfloat16", "big-endian"],
)
def test_any_array_comes_back(values, target):
    array = ricci.asarray(values, target)
    assert ricci.asarray(array, target) is array
    assert array.numpy().shape == values.shape
    np.testing.assert_array_equal(ricci.asarray(array, "cpu").numpy(), values)


def test_it_takes_a_tensor_and_serves_the_interpreter():
    x = ricci.asarray(torch.tensor(_X, requires_grad=True), "reference")
    np.testing.assert_array_equal(ricci.op("y[N] +=! x[N, C]", target="reference")(x).numpy(), _X.sum(1))


def test_errors_name_their_cause():
    x, add = ricci.asarray(_X, "cpu"), ricci.op("y[N, C] = a[N, C] + b[N, C]")
    with pytest.raises(ricci.Error, match="so `b` must too"):
        add(x, _X)
    with pytest.raises(ricci.Error, match="not list"):
        ricci.asarray([1, 2], "cpu")
    with pytest.raises(ricci.Error, match="not a target"):
        ricci.asarray(_X, "gpu")
    with pytest.raises(ricci.Error, match="`a` is on opencl:0 and `b` is on cpu"):
        add(ricci.asarray(_X, "opencl"), x)
