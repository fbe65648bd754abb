"""Times are only checked for sense. A made-up roofline keeps the shares exact, and the tests short."""

import json
import subprocess
import sys
from itertools import pairwise

import numpy as np
import pytest

import ricci
from ricci import targets
from ricci.ir.interpreter import value_of
from ricci.ir.work import work_of
from ricci.runtime import report
from ricci.runtime.measuring import peaks, profiler
from ricci.runtime.problem import Problem
from tests.support.effort import usually
from tests.support.toolchains import require_target

TWO_KERNELS = "h[M, N] +=! a[M, K] * a[N, K]; y[J] max=! h[J, 0] where J in 40"
A = np.ones((40, 50), np.float32)


@pytest.fixture(autouse=True)
def known_roofline(monkeypatch):
    for module in (profiler, report):
        monkeypatch.setattr(module, "roofline", lambda device: peaks.Roofline(1e9, 1e9))


def test_a_profile_counts_the_kernels_that_run_within_it(compiled_target, tmp_path):
    op = ricci.op(TWO_KERNELS, target=compiled_target)
    op(A)
    with ricci.profile() as outer:
        op(A)
        with ricci.profile() as inner:
            assert op(A).tolist() == [50] * 40
    op(A)
    found = {kernel.statements[0]: kernel for kernel in outer.kernels}
    assert {name: (k.schedule, k.calls) for name, k in found.items()} == {
        "h": ("contraction", 2),
        "y": ("rows", 2),
    }
    assert [kernel.calls for kernel in inner.kernels] == [1, 1]
    assert found["h"].roofline == pytest.approx(2 * 40 * 40 * 50 / 1e9 / found["h"].median_seconds)
    assert all(word in str(outer) for word in ("contraction", "roofline", "%"))

    outer.export_chrome_trace(tmp_path / "trace.json")
    events = [e for e in json.loads((tmp_path / "trace.json").read_text())["traceEvents"] if e["ph"] == "X"]
    assert [event["name"] for event in events] == ["h", "y", "h", "y"]
    assert all(0 <= a["ts"] <= a["ts"] + a["dur"] <= b["ts"] + 1 for a, b in pairwise(events))
    with pytest.raises(ricci.Error, match="cannot write"):
        outer.export_chrome_trace(tmp_path / "absent" / "trace.json")


def test_explain_times_each_kernel_on_scratch_tensors(compiled_target):
    table = np.zeros(40, np.float32)
    with ricci.profile() as profile:
        explained = ricci.op("t[N] +=. x[N, C]", target=compiled_target).explain(table, A)
        (kernel,) = explained.kernels
        assert kernel.roofline == pytest.approx((A.nbytes + 2 * table.nbytes) / 1e9 / kernel.seconds)
    assert "%" in str(explained) and not table.any() and profile.kernels == []


@pytest.mark.parametrize(("target", "size"), [("cuda:sm_120a", 64), ("cpu", 2**36)])
def test_explain_has_no_time_for_an_absent_device_or_a_huge_tensor(target, size):
    explained = ricci.op("y[N] = x[N]", [f"x=float32[{size}]"], target=target).explain()
    assert explained.kernels[0].seconds is None and "%" not in str(explained)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("c[M, N] +=! a[M, K] * a[N, K]", (4 * (200 + 100), 4000, 2000)),
        ("c[M, N] max=! a[M, K] + a[N, K]", (4 * (200 + 100), 4000, 4000)),
        ("c[K] = a[3, K] * 2", (4 * (20 + 20), 20, 20)),
    ],
)
def test_work_is_counted_from_the_statements(text, expected):
    program = Problem.declared(text, ["a=float32[10, 20]"]).program
    work = work_of(program.statements, program.outputs)
    assert (
        tuple(value_of(count, {}) for count in (work.bytes, work.operations, work.instructions)) == expected
    )


@pytest.mark.parametrize(
    "name",
    [*usually("cpu", among=["reference", "cpu", "opencl"]), pytest.param("cuda", marks=pytest.mark.gpu)],
)
def test_bench_measures_every_target(name, tmp_path):
    plot = tmp_path / "roofline.svg"
    command = [sys.executable, "-m", "ricci", "bench", "-t", require_target(name), "--json", "--plot", plot]
    found = json.loads(subprocess.check_output(command))
    assert len(found["measured"]) >= 4 and all(value > 0 for value in found["measured"].values())
    assert ("bfloat16_matrix_per_second" in found["measured"]) == (name == "cuda")
    assert bool(found["theoretical"]) == (name == "cuda")
    assert all(found["measured"][key] < most for key, most in found["theoretical"].items())
    assert "<svg" in plot.read_text()


@pytest.mark.gpu
def test_a_profile_does_not_disturb_graph_capture():
    import torch

    op, a, graph = ricci.op(TWO_KERNELS), torch.ones(40, 50, device="cuda"), torch.cuda.CUDAGraph()
    with ricci.profile() as profile, torch.cuda.graph(graph):
        y = op(a)
    graph.replay()
    assert y.tolist() == [50] * 40 and profile.kernels == []


def test_a_stall_on_a_small_kernel_is_not_taken_for_the_devices_rate(monkeypatch):
    def seconds(device, problem):
        work = work_of(problem.program.statements, problem.program.outputs)
        return max(0.008, 2 * value_of(work.instructions, {}) / 1e11)

    monkeypatch.setattr(peaks, "_seconds", seconds)
    found, matmul = peaks._rates(targets.find_device("cpu"))
    assert (found.float32_per_second, matmul) == pytest.approx((1e11, 1e11))
