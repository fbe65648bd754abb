"""What becomes one kernel, and what is never stored. `explain` needs no device."""

import pytest

import ricci
from ricci.runtime.report import Report

SOFTMAX = "m[N] >=! x[N, C]; s[N] +=! exp(x[N, C] - m[N]); y[N, C] = exp(x[N, C] - m[N]) / s[N]"
GAUSSIAN_SUM = "d[M, N] +=! (x[M, D] - y[N, D]) * (x[M, D] - y[N, D]); o[M] +=! exp(-d[M, N]) * w[N]"
ROWS = "x=float32[4096, 1024]"
ONE_KERNEL = {
    "softmax": (SOFTMAX, [ROWS]),
    "softmax of any size": (SOFTMAX, ["x=bfloat16[N:4096, C:1024]"]),
    "layer norm": (
        "m[N] +=! x[N, C] / C.val(); v[N] +=! (x[N, C] - m[N]) * (x[N, C] - m[N]) / C.val();"
        "y[N, C] = (x[N, C] - m[N]) * rsqrt(v[N] + 1e-5) * w[C] + b[C]",
        [ROWS, "w=float32[1024]", "b=float32[1024]"],
    ),
    "add and RMS norm": (
        "h[N, C] = x[N, C] + r[N, C]; s[N] +=! h[N, C] * h[N, C];"
        "y[N, C] = h[N, C] * rsqrt(s[N] / C.val() + 1e-5) * w[C]",
        [ROWS, "r=float32[4096, 1024]", "w=float32[1024]"],
    ),
    "cross entropy": (
        "m[N] >=! x[N, V]; s[N] +=! exp(x[N, V] - m[N]); y[N] = log(s[N]) + m[N] - x[N, t[N]]",
        [ROWS, "t=int64[4096]"],
    ),
    "matmul with prologue and epilogue": (
        "p[M, K] = tanh(x[M, K]); t[M, N] +=! p[M, K] * w[K, N]; y[M, N] = max(t[M, N] + b[N], 0.0)",
        [ROWS, "w=float32[1024, 2048]", "b=float32[2048]"],
    ),
    "two matmuls and their product": (
        "g[M, N] +=! x[M, K] * v[N, K]; u[M, N] +=! x[M, K] * w[N, K]; y[M, N] = sigmoid(g[M, N]) * u[M, N]",
        [ROWS, "v=float32[2048, 1024]", "w=float32[2048, 1024]"],
    ),
}

pytestmark = pytest.mark.parametrize("name", ["cpu", "cuda:sm_90a"])


def _explain(text: str, inputs: list[str], name: str) -> Report:
    return ricci.op(text, inputs, target=name).explain()


@pytest.mark.parametrize("operator", ONE_KERNEL)
def test_one_kernel_and_no_intermediate(operator: str, name: str) -> None:
    report = _explain(*ONE_KERNEL[operator], name)
    assert (len(report.kernels), report.arena_bytes) == (1, 0)


def test_only_long_rows_get_online_softmax(name: str) -> None:
    (long,) = _explain(SOFTMAX, ["x=float32[4096, 1000000]"], name).kernels
    (short,) = _explain(SOFTMAX, [ROWS], name).kernels
    assert (long.reductions, short.reductions) == (["online softmax"], ["max", "sum"])


def test_another_exponent_is_not_made_online(name: str) -> None:
    text = "m[N] >=! x[N, C]; s[N] +=! exp(2 * x[N, C] - m[N])"
    assert _explain(text, ["x=float32[4096, 1000000]"], name).kernels[0].reductions == ["max", "sum"]


@pytest.mark.parametrize("depth", ["1", "3", "16", "17", "128", "D", "D:3"])
def test_gaussian_sum_holds_no_matrix(depth: str, name: str) -> None:
    inputs = [f"x=float32[8192, {depth}]", f"y=float32[8192, {depth}]", "w=float32[8192]"]
    assert _explain(GAUSSIAN_SUM, inputs, name).arena_bytes < 8192 * 8192 // 8


def test_an_unused_statement_costs_nothing(name: str) -> None:
    report = _explain("u[C] +=! x[N, C]; y[N] +=! x[N, C]", [ROWS], name)
    assert [kernel.statements for kernel in report.kernels] == [["y"]]


@pytest.mark.parametrize("other", ["t{0}[N]", "t{0}[N + 1].outside(0.0)", "t{0}[(3 * N + 1) % 1000]"])
def test_the_text_for_a_chain_grows_linearly(other: str, name: str) -> None:
    """Each statement reads the one before twice, so naive inlining would double the text each time."""

    def characters(length: int) -> int:
        steps = [f"t{i + 1}[N] = t{i}[N] * {other.format(i)} - 1" for i in range(length)]
        return len(ricci.op(";".join(steps), ["t0=float32[1000]"], target=name).source())

    assert characters(60) < 3 * characters(30) < 1_000_000


@pytest.mark.parametrize(
    ("table", "heads", "kernels"),
    [("cos(S * f[D])", 32, 2), ("cos(S * f[D])", 2, 1), ("exp(S * f[D])", 32, 1)],
)
def test_a_slow_function_is_not_repeated_along_a_broadcast(
    table: str, heads: int, kernels: int, name: str
) -> None:
    text = f"t[S, D] = {table} where S in 4096; y[S, H, D] = x[S, H, D] * t[S, D]"
    assert len(_explain(text, ["f=float32[64]", f"x=float32[4096, {heads}, 64]"], name).kernels) == kernels
