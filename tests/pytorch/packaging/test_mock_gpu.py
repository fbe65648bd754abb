"""A step that was traced on the CPU runs as CUDA kernels, on a mock driver and the stand-in."""

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import ricci
from ricci.aot import building, packaging
from ricci.aot.loading import fitting, instance
from ricci.aot.loading import package as loading
from tests.pytorch.training.twins import Twins, adam, batch
from tests.support.effort import thorough
from tests.support.toolchains import STAND_IN, require_nvrtc, require_target

pytest.importorskip("cuda.bindings")
from tests.support.mock_driver import MockDriver, with_driver_named

_MOCK = "libmock.so.1"


@pytest.fixture
def driver(monkeypatch):
    require_nvrtc(), require_target(STAND_IN)
    mock = MockDriver()

    def build(name, routines, programs):
        built = building.build(name, routines, programs)
        mock.library(routines, built[0].library)
        return built

    def open_library(content, name):
        return instance.open_library(with_driver_named(content, f"{_MOCK}\0".encode()), name)

    monkeypatch.setattr(packaging, "build", build)
    monkeypatch.setattr(loading, "open_library", open_library)
    monkeypatch.setattr(fitting, "_DRIVER", _MOCK)
    monkeypatch.setattr(fitting, "gpu", fitting.gpu.__wrapped__)
    yield mock
    mock.check_all_is_given_back()


def test_host_arrays_go_to_the_gpu_when_nothing_else_fits(driver, tmp_path):
    model, x = nn.Linear(12, 9).requires_grad_(False), torch.randn(3, 12)
    path = ricci.package(
        model, tmp_path / "m.ricci", targets=["cuda:sm_90a", "cuda:compute_80"], example_inputs=x
    )
    for wanted, picked in ((None, "cuda:sm_90a"), ("cuda:compute_80", "cuda:compute_80")):
        packaged = ricci.load(path, target=wanted)
        assert_close(torch.from_numpy(packaged(x.numpy())), model(x))
        assert packaged.target == picked
    del packaged
    driver.gpu = 75
    with pytest.raises(ricci.Error, match=r"with a GPU of sm_75.*It holds cuda:sm_90a, cuda:compute_80"):
        ricci.load(path)


@thorough
def test_a_step(driver, tmp_path):
    twins = Twins(
        nn.Sequential(nn.Linear(12, 9), nn.BatchNorm1d(9)), adam, batch(), tolerance=1e-4, max_grad_norm=1
    )
    packaged = ricci.load(ricci.package(twins.step, tmp_path / "m.ricci", targets=["cuda:sm_90a"]))
    for x, y in (batch() for _ in range(5)):
        assert_close(packaged(x, y), twins.eager_step(x, y), **twins.tolerance)
    assert_close(
        torch.from_numpy(packaged.read("1.running_var")), twins.eager[1].running_var, **twins.tolerance
    )
    assert driver.calls["cuGraphLaunch"]
    with pytest.raises(IndexError):
        packaged(x, y + 9)
    del packaged
