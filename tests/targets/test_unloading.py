"""A process may meet more kernels than it could keep mapped."""

import gc
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest

import ricci
from ricci import native, targets
from ricci.targets.cpu.compiler import find_compiler


@pytest.mark.skipif(sys.platform != "linux", reason="it counts Linux's mappings")
def test_kernels_that_nothing_holds_are_unloaded(monkeypatch):
    def mapped():
        gc.collect()
        return len(
            {
                line.split()[5]
                for line in Path("/proc/self/maps").read_text().splitlines()
                if "kernel.so" in line
            }
        )

    device, x = targets.find_device("cpu"), np.ones(5, np.float32)
    monkeypatch.setattr(device, "_loaded", {})
    monkeypatch.setattr(device, "most_kept", 2)
    chain = ricci.op(
        "a[] +=! x[N]; b[N] +=! x[N] * a[] * x[K]; c[] max=! b[N]; d[N] *=! b[K] / c[] + x[N]; e[] +=! d[N]"
    )
    single = ricci.op("y[N] = x[N] * 977")
    assert chain(x) == 160 and single(x)[0] == 977
    before = mapped()
    for factor in range(8):
        assert ricci.op(f"y[N] = x[N] * {factor} + 977")(x)[0] == factor + 977
    assert mapped() <= before + 2
    assert chain(x) == 160 and single(x)[0] == 977


def test_a_loader_that_starts_again_finds_no_old_library():
    images = [find_compiler().library(f"int answer(void) {{ return {n}; }}", []) for n in range(3)]
    libraries = [runpy.run_path(native.__file__)["load_library"](image) for image in images]
    assert [library.answer() for library in libraries] == [0, 1, 2]
