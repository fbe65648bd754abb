"""A set as the tuner's further candidates."""

import numpy as np
import pytest
from ml_dtypes import bfloat16

import ricci
from ricci import targets
from ricci.cutlass.matching import gemm_of
from ricci.runtime import offers
from ricci.runtime.measuring import rivalry
from ricci.runtime.problem import Problem
from ricci.worker import Worker
from tests.support.toolchains import STAND_IN, require_target

_SUMS = "t[M, N] +=! a[M, K] * b[N, K]; "
_TYPES = {"p": "float32[4]", "q": "float32[8]", "r": "float32[]", "s": "float32[]", "z": "bfloat16[8]"}


def matched(text, dtype="bfloat16"):
    types = {"a": f"{dtype}[4, 16]", "b": f"{dtype}[8, 16]", **_TYPES}
    problem = Problem.declared(
        text, [f"{name}={shape}" for name, shape in types.items() if f" {name}[" in text]
    )
    return gemm_of(problem.program, problem.sizes)


def test_products_with_scales_and_a_bias_match():
    gemm = matched("y[M, N] +=! b[N, K] * a[M, K]")
    assert (gemm.sizes, gemm.a[::2], gemm.b[::2]) == ((4, 8, 16), (0, (16, 0, 1)), (1, (0, 16, 1)))
    gemm = matched(_SUMS + "u[I, J] = q[J] * t[I, J] * 2 * p[I]; y[M, N]: bfloat16 = z[N] + u[M, N]")
    assert (gemm.scaling, gemm.alpha, gemm.scale_a.handle, gemm.scale_b.handle, gemm.bias.handle) == (
        "row",
        2,
        2,
        3,
        4,
    )
    assert matched(_SUMS + "y[M, N] = t[M, N] * r[] * s[]").scaling == "tensor"
    assert matched("y[M, N]: int32 +=! a[M, K] * b[N, K]", "int8").d.dtype == "int32"


@pytest.mark.parametrize(
    "text",
    [
        "y[M, N] >=! a[M, K] * b[N, K]",
        "y[M, N] +=! a[M, K] + b[N, K]",
        "y[M, N] +=! a[M, K] * b[N, K] * 2",
        "y[M, N] +=! a[M, 15 - K] * b[N, K]",
        "y[M, N] +=! a[M, K].when(K < 3, 0) * b[N, K]",
        "y[M, N]: int32 +=! a[M, K].cast(`int32`) * b[N, K].cast(`int32`)",
        _SUMS + "y[M, N] = max(t[M, N], 0)",
        _SUMS + "y[N, M] = t[M, N]",
        _SUMS + "y[M, N] = t[M, N] * t[M, N]",
        _SUMS + "y[M, N] = t[M, N] + t[M, N]",
        _SUMS + "y[M, N] = t[M, N] * p[M]",
        _SUMS + "y[M, N] = t[M, N] * p[M] * r[]",
        _SUMS + "y[M, N]: float32 = t[M, N] + p[M]",
        _SUMS + "y[M, N]: bfloat16 = t[M, N] - z[N]",
        _SUMS + "y[M, N]: int8 = t[M, N]",
        _SUMS + "y[M, N]: float32 = t[M, N].cast(`bfloat16`)",
        _SUMS + "y[M, N]: float32 = t[M, N].cast(`int32`)",
        _SUMS + "y[M] +=! t[M, N]",
    ],
)
def test_other_programs_do_not(text):
    assert matched(text) is None


class _WithStandIn(Worker):
    def start(self):
        is_new, process = self._process is None, super().start()
        if is_new:
            self.call(
                60,
                exec,
                f"import ricci.targets as t; t.BACK_ENDS['{STAND_IN}'] = '{targets.BACK_ENDS[STAND_IN]}'",
                {},
            )
        return process


def test_the_winner_runs_and_is_explained_only_while_it_is_offered(built, monkeypatch, tmp_path):
    """A loop on the host beats a kernel on fibres. Those that are wrong or crash are reported."""
    monkeypatch.setenv("RICCI_HOME", str(tmp_path))
    monkeypatch.setattr(rivalry, "Worker", _WithStandIn)
    folder = built(
        'a = "bfloat16"\ntile = "128x16x64"\nscheduler = "stream_k"\nbias = true\nstages = [4, 5, 6]'
    )
    text, target = _SUMS + "y[M, N] = t[M, N] + z[N]", require_target(STAND_IN)
    a, b, z = (np.random.default_rng(0).integers(-2, 3, s).astype(bfloat16) for s in ((4, 16), (8, 16), 8))
    kernels, op = ricci.cutlass.load(folder).offer(), ricci.op(text, target=target)
    assert op.explain(a, b, z).kernels[0].schedule != "cutlass"
    failures = op._variants.tune((a, b, z), {}, 1, None).failures
    assert [failure.partition(":")[0] for failure in failures] == ["checking"] * 2 + ["running"] * 2
    report = (op := ricci.op(text, target=target)).explain(a, b, z)
    assert kernels.names[0] in str(report) and (report.kernels[0].schedule, report.arena_bytes) == (
        "cutlass",
        4096,
    )
    np.testing.assert_array_equal(op(a, b, z), a.astype(float) @ b.T.astype(float) + z.astype(float))
    assert op.explain(a[:3], b, z).kernels[0].schedule != "cutlass"
    (folder / "manifest.json").unlink()
    assert ricci.op(text, target=target).explain(a, b, z).kernels[0].schedule == "cutlass"
    offers._offers.clear()
    assert op.explain(a, b, z).kernels[0].schedule != "cutlass"
