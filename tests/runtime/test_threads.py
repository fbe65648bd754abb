"""Threads that share one op, from its first call on."""

import pickle
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ricci
from tests.support.effort import EFFORT, usually

THREADS = 8

pytestmark = pytest.mark.parametrize(
    "target", usually("cpu", among=["cpu", "reference", "opencl", "vulkan"]), indirect=True
)


@pytest.fixture(autouse=True)
def _restless():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(interval)


def together(work):
    line = threading.Barrier(THREADS)
    with ThreadPoolExecutor(THREADS) as threads:
        return list(threads.map(lambda number: (line.wait(), work(number))[1], range(THREADS)))


def test_each_thread_gets_the_results_of_its_own_arguments(target):
    made = ricci.op("t[N, M] +=! a[N, K] * b[K, M]; y[N] +=! t[N, M] * t[N, J] + shift", target=target)

    def work(number):
        random = np.random.default_rng(number)
        for turn in range(round(12 * EFFORT)):
            a, b = (
                random.integers(-2, 3, s).astype(np.float32) for s in [(2 + (number + turn) % 3, 9), (9, 5)]
            )
            out = np.empty(len(a), np.float32) if turn % 2 else None
            np.testing.assert_array_equal(made(a, b, number, out=out), (a @ b).sum(1) ** 2 + 25 * number)
        return pickle.loads(pickle.dumps(made)).source(a[:2], b, 0)

    assert len(set(together(work))) == 1


def test_a_fault_is_raised_in_the_thread_that_made_it(target):
    gather, x = ricci.op("y[N] = x[i[N]]", target=target), np.arange(8, dtype=np.float32)

    def work(number):
        seen = set()
        for _ in range(round(20 * EFFORT)):
            try:
                seen.add(gather(x, np.full(3, 2 * number, np.int32))[0])
            except IndexError:
                seen.add(None)
        return seen

    assert together(work) == [{0}, {2}, {4}, {6}] + [{None}] * 4
