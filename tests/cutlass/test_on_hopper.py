"""One instance of each sort, built by nvcc and run. The build takes some minutes on few cores."""

import pytest

import ricci
from ricci.cutlass import building, config, expansion, project
from tests.support.effort import thorough

torch = pytest.importorskip("torch")
pytestmark = [pytest.mark.gpu, thorough]

SORTS = """
tile = "128x128x64"
family = [
    {a = "e4m3", b = "e5m2", c = "f32", d = "e4m3", scaling = "row", bias = true, layout_d = "column"},
    {a = "e4m3", tile = ["64x16x256", "64x32x96"]},
    {a = "bf16", c = "bf16", scaling = "tensor", bias = true, scheduler = "stream_k", layout_a = "column"},
    {a = "bf16", layout_d = "column", tile = "64x16x128"},
    {a = "f16", alignment = 2, c = "f16"},
    {a = "s8", tile = "64x64x128", c = "int32", mainloop = "warpspecialized"},
    {architecture = "sm_80", a = "f16", tile = "128x32x32", layout_b = "row", alignment = 2},
    {architecture = "sm_80", a = "s8", d = "bf16", tile = "32x128x64", scaling = "row", bias = true},
    {architecture = "sm_80", a = "s8", d = ["int32", "int8"], tile = "64x64x64"},
    {architecture = "sm_80", a = "bf16", c = "bf16", tile = "256x64x32", bias = true, scheduler = "stream_k"},
]
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    if not torch.cuda.is_available() or torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("this needs Hopper, and a build of PyTorch for CUDA")
    path = tmp_path_factory.mktemp("set")
    project.generate(expansion.expand(config.parse(SORTS, "sorts")).instances, path)
    assert not building.Builder(path).build(building.usual_jobs()).failed
    return path


def whole(*shape, dtype=torch.bfloat16):
    return torch.randint(-1, 2, shape, device="cuda").to(dtype)


def test_every_instance_is_right(folder):
    from ricci.cutlass.profiling import Profiler

    profiler = Profiler(folder, [(1, 48, 32), (208, 336, 4112), (37, 70, 18)])
    found = profiler.profile()
    assert (found.wrong, found.checked) == ({}, set(profiler.registry.names))


def test_a_call_runs_on_the_current_stream_and_can_be_captured(folder):
    kernels, a, b = ricci.cutlass.load(folder), whole(40, 64), whole(24, 64).T
    assert torch.equal(kernels(a, b), a @ b)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        d = kernels(a, b)
    a.copy_(whole(40, 64))
    graph.replay()
    assert torch.equal(d, a @ b)
    odd = whole(9, 22, dtype=torch.float16)[:, 2:]
    assert "align2" in kernels.choose(odd, odd.T) and torch.equal(kernels(odd, odd.T), odd @ odd.T)


def test_the_tuner_meets_them(folder, monkeypatch, tmp_path):
    monkeypatch.setenv("RICCI_HOME", str(tmp_path))
    ricci.cutlass.load(folder).offer()
    op, a, b = ricci.op("y[M, N] +=! a[M, K] * b[N, K]"), whole(16, 256), whole(4096, 256)
    outcome = op._variants.tune((a, b), {}, 1, None)
    assert not outcome.failures and (outcome.records[-1].schedule, outcome.trials) == ("cutlass", 3)
    assert (op.explain(a, b).kernels[0].schedule == "cutlass") == bool(outcome.records[-1].parameters)
    assert torch.equal(op(a, b), a @ b.T)
