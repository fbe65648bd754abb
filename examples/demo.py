"""A fused op and a max-plus product, checked against NumPy and timed beside it."""

import statistics
import sys
import time
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

import ricci

Array = NDArray[np.float32]

SOFTMAX = """
    m[N] >=! x[N, C]
    s[N] +=! exp(x[N, C] - m[N])
    y[N, C] = exp(x[N, C] - m[N]) / s[N]
"""
MAX_PLUS = """
    c[M, N] >=! a[M, K] + b[K, N]
"""


def numpy_softmax(x: Array) -> Array:
    y: Array = x - x.max(1, keepdims=True)
    np.exp(y, out=y)
    y /= y.sum(1, keepdims=True)
    return y


def numpy_max_plus(a: Array, b: Array) -> Array:
    # A row at a time stays in cache, which is faster than broadcasting to M x K x N.
    return np.stack([(row[:, None] + b).max(0) for row in a])


def median_milliseconds(function: Callable[..., Array], arrays: tuple[Array, ...]) -> float:
    times = []
    for _ in range(15):
        start = time.perf_counter()
        function(*arrays)
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times)


def compare(title: str, program: str, in_numpy: Callable[..., Array], *arrays: Array) -> None:
    op = ricci.op(program)
    np.testing.assert_allclose(op(*arrays), in_numpy(*arrays), rtol=1e-4)
    ours, theirs = median_milliseconds(op, arrays), median_milliseconds(in_numpy, arrays)
    report = op.explain(*arrays)
    print(f"{title}: {', '.join(report.inputs)}\n{program}")
    print(f"  Ricci {ours:8.2f} ms   {len(report.kernels)} kernel on {report.target}")
    print(f"  NumPy {theirs:8.2f} ms")
    print(f"  Results agree. Ricci runs at {theirs / ours:.1f}x NumPy's speed.\n")


def main() -> None:
    random = np.random.default_rng(0)
    x = random.standard_normal((2048, 1024), np.float32)
    a, b = random.standard_normal((2, 512, 512), np.float32)
    compare("Softmax, fused", SOFTMAX, numpy_softmax, x)
    compare("Max-plus product", MAX_PLUS, numpy_max_plus, a, b)


if __name__ == "__main__":
    try:
        main()
    except ricci.Error as error:
        sys.exit(f"error: {error}")
