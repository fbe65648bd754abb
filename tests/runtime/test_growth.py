"""A process that runs for long keeps no more than it did early on."""

import functools
import gc
import sys

import numpy as np
import pytest

import ricci
from ricci.runtime import fault_words
from ricci.runtime.fault_words import FaultWord
from tests.support.effort import EFFORT
from tests.support.toolchains import require_target

CALLS = 1_000_000 if EFFORT > 1 else 5_000
SUM = "y[N] +=! x[N, C]"
X, PLACES = np.ones((4, 8), np.float32), np.arange(4, dtype=np.int32)


def growth(step, early, late):
    """Blocks of Python's memory. Caches of a fixed size are emptied, as they would take long to fill."""
    modules = [module for name, module in list(sys.modules.items()) if name.startswith("ricci.")]
    kind = type(functools.cache(id))
    caches = [value for module in modules for value in vars(module).values() if type(value) is kind]
    counts = []
    for numbers in (range(early), range(early, early + late)):
        for number in numbers:
            step(number)
        for cache in caches:
            if cache.cache_parameters()["maxsize"]:
                cache.cache_clear()
        sys._clear_type_cache()  # it holds names that NumPy makes anew in each call
        while gc.collect():
            pass
        counts.append(sys.getallocatedblocks())
    return counts[1] - counts[0]


def test_calls():
    row_sum, out = ricci.op(SUM), np.empty(4, np.float32)
    gather = ricci.op("t[] +=! x[M, C]; y[N] = x[i[N], 0] * scale / t[]")

    def step(number):
        row_sum(X), row_sum(x=X, out=out), gather(X, PLACES, float(number))
        if number % 10 == 0:
            try:
                gather(X, PLACES + 1, 1.0)
            except IndexError:
                row_sum(X.astype(">f4"))  # which is copied at each call

    assert growth(step, 100, CALLS) < 200


def test_calls_that_autograd_records():
    torch = pytest.importorskip("torch")
    row_sum, x = ricci.op(SUM), torch.ones(4, 8, requires_grad=True)
    assert growth(lambda _: row_sum(x).sum().backward(), 100, CALLS // 5) < 200


def test_sizes(monkeypatch):
    monkeypatch.setattr("ricci.runtime.shortcuts._MOST_SHAPES_KEPT", 10)
    double, x = ricci.op("y[N] = 2 * x[N]", ["x=float32[N]"]), np.ones(4096, np.float32)
    assert growth(lambda number: double(x[: 300 + number]), 100, 1000) < 200


def test_sizes_that_are_only_explained(monkeypatch):
    monkeypatch.setattr("ricci.runtime.variants._MOST_PREVIEWED", 2)
    row_sum = ricci.op(SUM)
    assert growth(lambda number: row_sum.explain(np.ones((4, 40 + number), np.float32)), 10, 30) < 1000


def test_ops():
    def step(number):
        ricci.op(f"y{number}[N] +=! x[N, C] * {number}.5").grad().source(X, X[:, 0])

    assert growth(step, 10, round(40 * EFFORT)) < 500


def test_ops_whose_faults_a_device_holds(monkeypatch):
    monkeypatch.setattr(FaultWord, "every", [])
    monkeypatch.setattr(fault_words, "_WORDS_BETWEEN_SWEEPS", 1)
    name = require_target("opencl")
    x, good, bad = (ricci.asarray(array, name) for array in (X[0], PLACES, PLACES + 8))
    for places in (bad, *[good] * 5):
        ricci.op("y[N] = x[i[N]]")(x, places)
        gc.collect()
    assert len(FaultWord.every) == 2
    with pytest.raises(IndexError):
        ricci.synchronize()
