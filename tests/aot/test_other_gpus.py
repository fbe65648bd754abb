"""Packages for OpenCL, Vulkan, SYCL and HIP, from Python."""

import gc
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ricci
from ricci.aot.loading import probes
from ricci.cli.inspect import report_on
from ricci.errors import ArgumentError, LimitError, TargetError, UnsupportedError
from ricci.targets import find_device
from tests.support.c_interface import HOST
from tests.support.mock_hip import MockHip
from tests.support.packaged_ops import TABLE, lookup, lookup_op, normal, softmax, softmax_op
from tests.support.toolchains import require_hiprtc, require_target

SCALARS = "y[N] = x[N].when(b * c > 3.0, -x[N]) * (1 - b) + (b * c).cast('int8') + (c / 3).cast('float16')"


@pytest.fixture
def mock_hip(monkeypatch):
    require_hiprtc()
    (mock := MockHip("gfx942")).serve(monkeypatch)
    return mock


@pytest.fixture(params=["opencl", "vulkan", "sycl", "hip", "mock_hip"])
def gpu(request):
    if request.param == "mock_hip":
        return f"hip:{request.getfixturevalue('mock_hip').architecture}"
    return find_device(require_target(request.param)).target.name


@pytest.fixture
def packaged(tmp_path):
    def package(thing, *targets, examples=None):
        return ricci.package(thing, tmp_path / "model.ricci", targets=targets, example_inputs=examples)

    return package


def test_variable_sizes(packaged, gpu):
    run = ricci.load(packaged(softmax_op(), gpu))
    for shape in [(64, 128), (3, 5), (0, 4)]:
        np.testing.assert_allclose(run(x := normal(*shape), 0.5), softmax(x, 0.5), rtol=1e-5)
    assert run.target == gpu


def test_intermediates_updates_and_faults(packaged, gpu):
    i, seen = np.arange(50) % 5, np.zeros(1, np.int32)
    run = ricci.load(packaged(lookup_op(), gpu))
    with pytest.raises(IndexError, match="outside dimension 0 of `t`"):
        run(TABLE, i + 1, seen, 3)
    with pytest.raises(ZeroDivisionError):
        run(TABLE, i, seen, 0)
    np.testing.assert_array_equal(run(TABLE, i, seen, -3), lookup(TABLE, i, -3))
    assert seen[0] == (TABLE[i] // -3).sum()


@pytest.mark.parametrize("name", ["opencl", "vulkan", "sycl"])
def test_the_host_computes_with_scalars_so_that_the_device_needs_no_float64(packaged, name):
    op, x = ricci.op(SCALARS, target="reference"), normal(9)
    path = packaged(op, require_target(name), examples={"x": x, "b": 0.5, "c": 0.5})
    assert "fp64" not in str(report_on(path)["variants"][0]["features"])
    for b, c in [(1 - 1e-9, 20.5), (-3.0, 7.0)]:
        np.testing.assert_allclose(ricci.load(path)(x=x, b=b, c=c), op(x=x, b=b, c=c), rtol=1e-6)


def test_a_model_and_its_weights(packaged, gpu, tmp_path):
    torch = pytest.importorskip("torch")
    model = torch.nn.Sequential(torch.nn.Embedding(7, 5), torch.nn.LayerNorm(5), torch.nn.Linear(5, 3))
    tokens = torch.tensor([[0, 6, 2], [3, 3, 1]])
    run = ricci.load(path := packaged(model.requires_grad_(False), gpu, examples=tokens))
    torch.testing.assert_close(run(tokens), model(tokens))
    run.write("2.bias", model[2].bias.add_(1))
    run.save(weights := tmp_path / "changed.safetensors")
    torch.testing.assert_close(ricci.load(path, weights=weights)(tokens), model(tokens))


def test_a_training_step_needs_float64_for_its_settings(packaged):
    twins_module = pytest.importorskip("tests.pytorch.training.twins")
    torch, batch = sys.modules["torch"], twins_module.batch
    twins = twins_module.Twins(torch.nn.Linear(12, 9), twins_module.adam, batch())
    path = packaged(twins.step, require_target("opencl"))
    assert report_on(path)["variants"][0]["features"] == ["cl_khr_fp64"]
    step = ricci.load(path)
    for x, y in (batch() for _ in range(3)):
        torch.testing.assert_close(step(x, y), twins.eager_step(x, y), **twins.tolerance)
    with pytest.raises(LimitError, match="float64, which vulkan lacks"):
        packaged(twins.step, "vulkan")


@pytest.mark.parametrize(
    "name", ["cpu", "vulkan", "sycl", "hip", pytest.param("cuda", marks=pytest.mark.gpu)]
)
def test_arrays_stay_on_their_device(packaged, name):
    run = ricci.load(packaged(lookup_op(), find_device(require_target(name)).target.name))
    i = np.arange(50) % 5
    table, places, wrong, seen = (ricci.asarray(x, name) for x in (TABLE, i, i + 1, np.zeros(1, np.int32)))
    result = run(table, places, seen, 3)
    assert result.target == table.target
    np.testing.assert_array_equal(result.numpy(), lookup(TABLE, i, 3))
    assert seen.numpy()[0] == (TABLE[i] // 3).sum()
    with pytest.raises(IndexError):
        run(table, wrong, seen, 3), run.wait()


def test_each_thread_gets_its_own_faults(packaged):
    run = ricci.load(packaged(lookup_op(), require_target("opencl")))

    def is_refused(shift):
        try:
            run(TABLE, np.arange(5) + shift, np.zeros(1, np.int32), 3)
        except IndexError:
            return True
        return False

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(is_refused, [0, 1] * 100)) == [False, True] * 100


def test_the_host_s_own_arrays_are_copied_to_a_gpu(packaged):
    run, x = ricci.load(packaged(softmax_op(), require_target("vulkan"))), normal(64, 128)
    np.testing.assert_allclose(run(ricci.asarray(x, "cpu"), 1.0).numpy(), softmax(x, 1.0), rtol=1e-5)


@pytest.mark.parametrize(
    "first, setting",
    [("opencl", {"POCL_MAX_WORK_GROUP_SIZE": "16"}), ("sycl", {"ONEAPI_DEVICE_SELECTOR": "*:fpga"})],
)
def test_a_family_without_a_fitting_device_is_passed_over(packaged, first, setting):
    if first == "opencl" and "Portable" not in find_device(require_target(first)).description:
        pytest.skip("only PoCL can be told to have small blocks")
    path = packaged(softmax_op(), require_target(first), require_target("vulkan"))
    script = f"import ricci; assert ricci.load({str(path)!r}).target == 'vulkan'"
    subprocess.run([sys.executable, "-c", script], env=os.environ | setting, check=True)


def test_opencl_arrays_of_another_context_are_refused(packaged):
    run = ricci.load(packaged(softmax_op(), require_target("opencl")))
    with pytest.raises(ArgumentError, match="context of its own"):
        run(ricci.asarray(normal(2, 3), "opencl"), 1.0)


def test_vulkan_s_own_errors_pass_through_the_library(packaged, monkeypatch):
    run, x = ricci.load(packaged(softmax_op(), require_target("vulkan"))), normal(64, 128)
    with monkeypatch.context() as patch:
        patch.setattr(find_device("vulkan"), "largest_array", 1024)
        with pytest.raises(LimitError, match="32,768 bytes is past the limit"):
            run(x, 1.0)
    np.testing.assert_allclose(run(x, 1.0), softmax(x, 1.0), rtol=1e-5)


def test_host_arrays_get_the_cpu_unless_a_gpu_is_named(packaged):
    targets = [require_target("vulkan"), require_target("opencl"), HOST]
    path, x = packaged(ricci.op("y[N] = 2 * x[N]", ["x=int8[5]"]), *targets), np.arange(5, dtype=np.int8)
    assert [name for name in report_on(path)["picked"].values() if name] == targets[::-1]
    for wanted, picked in [(None, HOST), ("opencl", "opencl"), ("vulkan", "vulkan")]:
        run = ricci.load(path, target=wanted)
        assert (run(x) == 2 * x).all() and run.target == picked


def test_loading_needs_no_compiler_and_no_pyopencl(packaged):
    path = packaged(softmax_op(), require_target("vulkan"), require_target("opencl"))
    script = f"""
import sys, numpy as np, ricci
assert ricci.load({str(path)!r}, target="vulkan")(np.ones((1, 4), np.float32), 1.0)[0, 0] == 0.25
assert ricci.load({str(path)!r}).target == "opencl" and "pyopencl" not in sys.modules"""
    subprocess.run([sys.executable, "-c", script], env=os.environ | {"PATH": "", "CC": "none"}, check=True)


def test_each_amd_gpu_gets_its_own_code_objects(packaged, mock_hip):
    path, x = packaged(ricci.op("y[N] +=! x[N, C]", ["x=float32[3, 700]"]), "hip"), normal(3, 700)
    for mock_hip.architecture in ("gfx90a", "gfx942", "gfx1100"):  # the runtime refuses another's code
        run = ricci.load(path)
        np.testing.assert_allclose(run(x), x.sum(1), atol=1e-4)
        assert run.target == f"hip:{mock_hip.architecture}" and mock_hip.modules
        del run
        gc.collect()
        assert not mock_hip.modules


def test_rocm_s_tensors_are_computed_on_the_current_stream(packaged, mock_hip, monkeypatch):
    torch, pretended = pytest.importorskip("torch"), pytest.importorskip("tests.support.pretended_tensors")
    run = ricci.load(packaged(lookup_op(), "hip:gfx942", HOST))
    monkeypatch.setattr(torch.version, "hip", "6.3")
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch._C, "_cuda_getCurrentRawStream", lambda _: 7, raising=False)
    monkeypatch.setattr(mock_hip.memory, "holds", lambda address, size: True)
    move, i = pretended.pretend(monkeypatch, "cuda"), np.arange(50) % 5
    result = run(*(move(torch.from_numpy(x)) for x in (TABLE, i, TABLE[:1])), 3)
    assert result.is_cuda and result.tolist() == lookup(TABLE, i, 3).tolist()
    assert run.target == "hip:gfx942" and set(mock_hip.launches) == {(0, 7)}


def test_a_machine_that_nothing_fits_is_told_why(packaged, mock_hip, monkeypatch):
    path = packaged(ricci.op("y[N] = x[N]", ["x=float64[3]"]), "hip:gfx90a", "opencl")
    monkeypatch.setattr(probes, "_OPENCL_DRIVERS", ["libabsent.so"])
    with pytest.raises(
        TargetError, match=r"hip: this GPU is gfx942; opencl: no OpenCL driver.*holds hip:gfx90a"
    ):
        ricci.load(path)


@pytest.mark.parametrize("name", ["directx", "metal"])
def test_hlsl_and_msl_come_only_as_sources(packaged, name):
    with pytest.raises(UnsupportedError, match=f"cannot hold `{name}`. Name a folder as `sources`"):
        packaged(softmax_op(), name)
