"""NVIDIA's compiler accepts the CUDA text. This needs no GPU."""

import re

import pytest

import ricci
from ricci.targets.cuda.compiler import compile_image
from tests.support.effort import only_if_thorough
from tests.support.samples import SAMPLES
from tests.support.toolchains import require_nvrtc

pytest.importorskip("torch")

from benchmarks.operators import Operator, operators


def _assert_compiles(text: str, architecture: str) -> None:
    require_nvrtc()
    for source in filter(None, re.split(r"// Kernel .*\n", text)):
        assert compile_image(source, architecture).startswith(b"\x7fELF")


@pytest.mark.parametrize("architecture", ["sm_80", "sm_90a"])
@pytest.mark.parametrize("operator", operators("cuda"), ids=lambda operator: operator.name)
def test_the_yardstick_at_full_size(operator: Operator, architecture: str) -> None:
    if architecture == "sm_80" and operator.name not in ("gemm_bias_gelu", "causal_attention", "softmax"):
        only_if_thorough()
    op = ricci.op(operator.ir, operator.specs(), target=f"cuda:{architecture}")
    _assert_compiles(op.source(), architecture)


@pytest.mark.parametrize("sample", SAMPLES)
def test_every_schedule_on_the_oldest_architecture(sample: str) -> None:
    op = ricci.op(SAMPLES[sample].text, target="cuda:sm_75")
    _assert_compiles(op.source(**SAMPLES[sample].arguments()), "sm_75")


@pytest.mark.parametrize("step", ["V.unsigned_cast() * 9 // 10", "bitwise_and(V, 65535) * 9 // 10"])
def test_a_long_chain_of_quotients(step: str) -> None:
    """Uncut, it would take NVRTC for ever."""
    links = (f"v{k + 1}[N] = " + step.replace("V", f"v{k}[N]") for k in range(60))
    source = ricci.op(";".join(links), ["v0=int32[4096]"], target="cuda:sm_90a").source()
    assert "mov_b32" in source
    _assert_compiles(source, "sm_90a")


@pytest.mark.parametrize("steps", [16, 1000])
@pytest.mark.parametrize("earlier", ["bitwise_and(Y, 65535)", "Y.unsigned_cast()"])
def test_a_chain_of_quotients_through_a_recurrence(earlier: str, steps: int) -> None:
    earlier = earlier.replace("Y", "y[N, T - 1].outside(x[N, T])")
    made = ricci.op(f"y[N, T] = {earlier} * 9 // 10", [f"x=int32[4096, {steps}]"], target="cuda:sm_90a")
    assert "mov_b" in made.source()
    _assert_compiles(made.source(), "sm_90a")
