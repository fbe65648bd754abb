"""A package of the first format must load for ever. Never build those in `format_1` again.

`affine` holds `relu(x @ weight.T + bias)` for any number of rows, on x86-64-v2 and aarch64.
`centred` holds `t[i] * (1 - b)` less its sum, for OpenCL and Vulkan on x86-64.
"""

import hashlib
import sys
from pathlib import Path

import numpy as np
import pytest

import ricci
from ricci.aot.loading.fitting import machine
from ricci.cli.inspect import report_on
from tests.support.toolchains import require_target

FIXTURE = Path(__file__).parent / "format_1" / "affine.ricci"
WEIGHT, BIAS = np.arange(12, dtype=np.float32).reshape(3, 4) - 5, np.float32([1, -2, 3])


def test_the_file_is_the_one_that_was_first_written():
    digest = "cb93f98a431a82d30ad4356fc29fe56e2e30386ea2e03e814e781dec3b7f427d"
    assert hashlib.sha256(FIXTURE.read_bytes()).hexdigest() == digest
    report = report_on(FIXTURE)
    assert report["format"] == 1
    assert report["signature"] == "affine(x=float32[x.size(0), 4]) -> output=float32[x.size(0), 3]"


@pytest.mark.skipif(sys.platform != "linux", reason="its libraries are for Linux")
def test_it_runs():
    affine = ricci.load(FIXTURE)
    for rows in (1, 2, 37):
        x = np.arange(rows * 4, dtype=np.float32).reshape(rows, 4) % 7 - 3
        np.testing.assert_array_equal(affine(x), np.maximum(x @ WEIGHT.T + BIAS, 0))
    np.testing.assert_array_equal(affine.read("bias"), BIAS)
    with pytest.raises(ricci.Error, match="float64"):
        affine(x.astype(np.float64))


@pytest.mark.skipif(machine() != ("linux", "x86-64"), reason="its library is for Linux on x86-64")
@pytest.mark.parametrize("name", ["opencl", "vulkan"])
def test_one_for_other_gpus_runs(name):
    path, digest = (
        FIXTURE.with_stem("centred"),
        "318e41bfaa3353aad0e7462bbc445689c9b5c1774e511edd3fc3b73326f38a5b",
    )
    assert hashlib.sha256(path.read_bytes()).hexdigest() == digest
    centred, i = ricci.load(path, target=require_target(name)), np.arange(7) % 5
    t = np.float32([3, -1, 4, 1, -5])
    np.testing.assert_array_equal(centred(t, i, 0.75), (t[i] - t[i].sum()) / 4)
    with pytest.raises(IndexError):
        centred(t, i + 1, 0.75)
