"""`out=`, and writes in place."""

import numpy as np
import pytest

import ricci
from ricci.errors import ArgumentError, ArgumentTypeError
from tests.notation.examples import f32, same, whole

X = whole(4, 4)
READ_ONLY = np.empty((4, 4), np.float32)
READ_ONLY.flags.writeable = False


@pytest.mark.parametrize(
    "view",
    [lambda m: m[4:8].reshape(-1)[:16].reshape(4, 4), lambda m: m[::2, 1::2], lambda m: m[3::-1, :4].T],
    ids=["dense", "stepped", "reversed and transposed"],
)
def test_out_gets_the_result_and_its_neighbours_are_spared(view, target):
    memory, expected = np.zeros((2, 8, 8), np.float32)
    out = view(memory)
    assert ricci.op("y[N, M] = x[M, N] + 9", target=target)(X, out=out) is out
    view(expected)[...] = X.T + 9
    same(memory, expected)


def test_out_may_be_the_input(target):
    x = X.copy()
    ricci.op("y[N, M] = x[M, N] + 9", target=target)(x, out=x)
    same(x, X.T + 9)


def test_out_for_several_outputs(target):
    made = ricci.op("r[N] +=! x[N, M]; c[M] +=! x[N, M]", outputs=["r", "c"], target=target)
    interleaved = np.zeros((4, 2), np.float32)
    for out in [tuple(np.zeros((2, 4), np.float32)), list(interleaved.T), (None, np.zeros(4, np.float32))]:
        rows, columns = made(X, out=out)
        assert columns is out[1]
        same(np.stack([rows, columns]), np.stack([X.sum(1), X.sum(0)]))
    memory = np.zeros(5, np.float32)
    with pytest.raises(ArgumentError, match=r"`out\[0\]` and `out\[1\]` share memory"):
        made(X, out=(memory[:4], memory[1:]))
    with pytest.raises(ArgumentError, match="one array for each of the outputs r, c"):
        made(X, out=memory[:4])


@pytest.mark.parametrize(
    "out, kind, message",
    [
        (np.empty((4, 4)), ArgumentTypeError, r"`out` is float64\[4, 4\], but the result is float32\[4, 4\]"),
        (np.empty(16, np.float32), ArgumentError, r"`out` is float32\[16\]"),
        (READ_ONLY, ArgumentError, "`out` is written, but it is read-only"),
        (np.lib.stride_tricks.as_strided(X.copy(), (4, 4), (4, 4)), ArgumentError, "share memory"),
        (3.0, ArgumentTypeError, "`out` is a tensor"),
    ],
)
def test_a_call_refused_for_its_out_changes_nothing(out, kind, message):
    t = X.copy()
    with pytest.raises(kind, match=message):
        ricci.op("t[N, M] +=. 1; y[N, M] = t[N, M]")(t, out=out)
    same(t, X)


def test_out_for_an_input_that_is_written():
    t = X.copy()
    ricci.op("t[N, M] +=. 1")(t, out=t.T)
    same(t, X.T + 1)


def test_a_write_goes_through_a_view(target):
    memory, expected = whole(8, 8), whole(8, 8)
    ricci.op("t[N, M] +=. x[N, M]", target=target)(memory[::-2, 1::2], X)
    expected[::-2, 1::2] += X
    same(memory, expected)


def test_a_write_reaches_an_array_that_kernels_cannot_address(target):
    t = X.astype(X.dtype.newbyteorder())
    assert ricci.op("t[N, M] +=. 1", target=target)(t) is t
    same(t.astype(np.float32), X + 1)


def test_reads_see_the_old_values_through_an_alias(target):
    memory, copy = whole(300), ricci.op("t[N] =. x[N] + 1", target=target)
    old = memory.copy()
    copy(memory[1:], memory[:-1])
    same(memory[1:], old[:-1] + 1)


def test_a_write_that_is_not_an_output_still_happens(target):
    t = f32(1, 2)
    same(ricci.op("t[N] +=. 1; y[N] = x[N]", target=target)(t, t), f32(1, 2))
    same(t, f32(2, 3))


def test_two_written_inputs_may_interleave_but_not_overlap(target):
    made, memory = ricci.op("a[N] +=. 1; b[N] +=. 2", target=target), np.zeros(6, np.float32)
    made(memory[::2], memory[1::2])
    for other in (memory[:3], memory[2:5]):
        with pytest.raises(ArgumentError, match="`a` and `b` are both written, but share memory"):
            made(memory[:3], other)
    same(memory, f32(1, 2, 1, 2, 1, 2))


def test_what_cannot_be_written_is_refused():
    with pytest.raises(ArgumentError, match="`t` is written, but it is read-only"):
        ricci.op("t[N, M] +=. 1")(READ_ONLY)
    with pytest.raises(ArgumentError, match="`t` is written, but it is read-only"):
        ricci.op("t[] +=. 1")(np.float32(1))
    with pytest.raises(ArgumentError, match="`t` is written, but some of its elements share memory"):
        ricci.op("t[N] +=. 1")(np.lib.stride_tricks.as_strided(f32(0), (4,), (0,)))
