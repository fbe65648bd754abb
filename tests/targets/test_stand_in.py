"""The CUDA stand-in notices the mistakes that it is there to find."""

from typing import Any

import numpy as np
import pytest

from ricci import targets
from ricci.targets.device import Accelerator, Entry
from ricci.targets.dialect import ENTRY
from tests.support.toolchains import STAND_IN, require_target


def _run(body: str) -> Any:
    device, result = targets.find_device(require_target(STAND_IN)), np.empty(64, np.float32)
    assert isinstance(device, Accelerator)
    source = f"""extern "C" __global__ void {ENTRY}(float* p) {{
      __shared__ float s[64]; const int t = threadIdx.x; {body} }}"""
    memory = device.allocate(result.nbytes)
    try:
        device.launcher(Entry(source, 1, (), 64, 0), 1)([memory], 0)
        device.download(result, memory)
    finally:
        device.free(memory)
    return result


def test_barriers_and_shuffles_pass_values() -> None:
    result = _run("s[t] = t; __syncthreads(); p[t] = __shfl_xor_sync(~0u, s[63 - t], 5);")
    assert result.tolist() == [63 - (t ^ 5) for t in range(64)]


@pytest.mark.parametrize("body", ["s[t] = t; p[t] = s[63 - t];", "if (t) p[t] = 1;"])
def test_a_missing_barrier_or_store_leaves_nan(body: str) -> None:
    assert np.isnan(_run(body)).any()


@pytest.mark.parametrize(
    ("body", "problem"),
    [
        ("*(float4*)(p + 2) = make_float4(0, 0, 0, 0);", "misaligned"),
        ("p[t] = s[t + 1];", "outside shared memory"),
        ("p[t + 1] = 0;", "outside its buffer"),
        ("if (t < 32) __syncthreads();", "skip a barrier"),
        ("if (t % 2) p[t] = __shfl_xor_sync(~0u, t, 1);", "diverges"),
    ],
)
def test_mistakes_are_reported(body: str, problem: str) -> None:
    with pytest.raises(AssertionError, match=problem):
        _run(body)
