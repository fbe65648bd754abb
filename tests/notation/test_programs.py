"""Everyday operators, written as Antares' users write them, on every target."""

import numpy as np
import pytest

import ricci
from tests.notation.examples import close, whole

A, B, IMAGE, FILTER = whole(5, 7), whole(5, 3), whole(2, 3, 8, 8), whole(4, 3, 3, 3)
LABELS = np.array([2, 0, 4, 2, 1], np.int32)
PACKED = np.random.default_rng(0).integers(-(2**31), 2**31, (2, 5)).astype(np.int32)


def windows(image, side, step=1):
    return np.lib.stride_tricks.sliding_window_view(image, (side, side), (2, 3))[:, :, ::step, ::step]


def scattered(operation, start):
    result = start.copy()
    operation.at(result, LABELS, A)
    return result


def padded(image, value=0):
    return np.pad(image, [(0, 0), (0, 0), (1, 1), (1, 1)], constant_values=value)


PROGRAMS = {
    "concat": (
        "output0[N, F] = input0[N, F].when([F < 7], input1[N, F - 7]) where F in 10",
        [A, B],
        np.concatenate([A, B], 1),
    ),
    "pad": (
        """output0[N, C, H, W] = input0[N, C, -1 + H, -1 + W].when(
               [-1 + H >= 0, -1 + H < 8, -1 + W >= 0, -1 + W < 8], const(0.0).cast(input0.dtype()))
           where H in 10, W in 10""",
        [IMAGE],
        padded(IMAGE),
    ),
    "one-hot": (
        "output0[N, F] = const(1.0).when([input0[N] == F], const(0.0)) where F in 6",
        [LABELS],
        np.eye(6)[LABELS],
    ),
    "reshape": ("y[P, Q] = x[(P * 5 + Q) // 7, (P * 5 + Q) % 7] where P in 7, Q in 5", [A], A.reshape(7, 5)),
    "tile": ("y[N, F] = x[N % 5, F % 3] where N in 10, F in 9", [B], np.tile(B, (2, 3))),
    "gather": ("y[N, F] = table[index[N], F]", [A, LABELS], A[LABELS]),
    "max pool": (
        """y[N, C, H, W] >=! x[N, C, H * 2 + I - 1, W * 2 + J - 1].outside(-inf)
           where H in 4, W in 4, I in 3, J in 3""",
        [IMAGE],
        windows(padded(IMAGE, -np.inf), 3, 2).max((4, 5)),
    ),
    "average pool": (
        """total[N, C, H, W] +=! x[N, C, H * 2 + I, W * 2 + J] where H in 4, W in 4, I in 2, J in 2;
           y[N, C, H, W] = total[N, C, H, W] * 0.25""",
        [IMAGE],
        windows(IMAGE, 2, 2).mean((4, 5)),
    ),
    "convolution with one reduced axis": (
        """y[N, F, H, W] +=! x[N, R // 9, H + R % 9 // 3, W + R % 3] * w[F, R // 9, R % 9 // 3, R % 3]
           where H in 6, W in 6, R in 27""",
        [IMAGE, FILTER],
        np.einsum("nchwij,fcij->nfhw", windows(IMAGE, 3), FILTER),
    ),
    "padded convolution and relu": (
        """c[N, F, H, W] +=! x[N, C, H + I - 1, W + J - 1].outside(0) * w[F, C, I, J]
               where H in x.size(2), W in x.size(3)
           y[N, F, H, W] = c[N, F, H, W].call(`max`, [0.0])""",
        [IMAGE, FILTER],
        np.einsum("nchwij,fcij->nfhw", windows(padded(IMAGE), 3), FILTER).clip(0),
    ),
    "depth to space": (
        "y[N, H, W] = x[N, H % 3, H // 3, W] where H in 24",
        [IMAGE],
        IMAGE.transpose(0, 2, 1, 3).reshape(2, 24, 8),
    ),
    "scatter add": ("t[i[N], F] +=. x[N, F]", [A * 2, LABELS, A], scattered(np.add, A * 2)),
    "scatter max": ("t[i[N], F] >=. x[N, F]", [-A, LABELS, A], scattered(np.maximum, -A)),
    "histogram": ("h[B] = 0 where B in 6; h[i[N]] +=. 1", [LABELS], np.bincount(LABELS, minlength=6)),
    "running sum": ("y[N, F] +=! x[N, K].when(K <= F) where F in x.size(1)", [A], A.cumsum(1)),
    "layer norm": (
        """mean[N] +=! x[N, F] / F.val();  variance[N] +=! (x[N, F] - mean[N]) ** 2 / F.val()
           y[N, F] = (x[N, F] - mean[N]) * (variance[N] + 1e-5).call(strs.rsqrt)""",
        [A],
        (A - A.mean(1, keepdims=True)) / np.sqrt(A.var(1, keepdims=True) + 1e-5),
    ),
    "cross entropy": (
        "z[N] logsumexp=! x[N, C]; loss[] +=! (z[N] - x[N, label[N]]) / N.val()",
        [A, LABELS],
        (np.logaddexp.reduce(A, 1) - A[range(5), LABELS]).mean(),
    ),
    "nearest neighbour": (
        "d[P, Q] +=! abs(a[N, P] - b[N, Q]); y[P] argmin=! d[P, Q]",
        [A, B],
        abs(A[:, :, None] - B[:, None]).sum(0).argmin(1),
    ),
    "four-bit weights": (
        """y[K, N] = bitwise_and(q[K // 8, N].unsigned_cast() >> K % 8 * 4, 15).cast(`int32`) - 8
           where K in 16""",
        [PACKED],
        (PACKED.repeat(8, 0) >> np.arange(16)[:, None] % 8 * 4 & 15) - 8,
    ),
    "a value kept across a write": (
        "a[N, F] = x[N, F] + 1; x[N, F] =. 0; y[F] +=! a[N, F]",
        [A],
        A.sum(0) + 5,
    ),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_program(name, target):
    text, arguments, expected = PROGRAMS[name]
    close(ricci.op(text, target=target)(*(argument.copy() for argument in arguments)), expected)
