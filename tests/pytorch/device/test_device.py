"""`ricci.device`. Registering lasts for a process, so `registered.py` runs in a child for each target."""

import json
from pathlib import Path

import pytest

torch = pytest.importorskip("torch")

import ricci  # noqa: E402
from ricci import targets  # noqa: E402
from ricci.errors import ArgumentError, TargetError  # noqa: E402
from tests.runtime.processes import start  # noqa: E402
from tests.support.effort import EFFORT  # noqa: E402
from tests.support.toolchains import require_target  # noqa: E402


@pytest.mark.parametrize("name", ["vulkan", "opencl", "directx"])
def test_the_registered_device(name):
    # The targets differ only below the device's code, and PoCL takes long over each kernel.
    chosen = "anywhere and not example" if name == "opencl" and EFFORT <= 1 else ""
    arguments = [str(Path(__file__).with_name("registered.py")), "-q", "-p", "no:cacheprovider", "-k", chosen]
    code = f"import pytest; raise SystemExit(pytest.main({json.dumps(arguments)}))"
    child = start(code, TARGET_UNDER_TEST=require_target(name), PYTEST_ADDOPTS="")
    printed, errors = child.communicate()
    assert child.returncode == 0, printed + errors


def test_torch_s_own_devices_register_nothing(monkeypatch):
    assert (
        ricci.device("cpu") == ricci.device("cpu:generic") == ricci.device("reference") == torch.device("cpu")
    )
    monkeypatch.setattr(torch.version, "hip", None)
    for kind in (torch.cuda, torch.backends.mps, torch.xpu):
        monkeypatch.setattr(kind, "is_available", lambda: True)
    assert [ricci.device(name).type for name in ("cuda", "metal", "sycl", None)] == [
        "cuda",
        "mps",
        "xpu",
        "cuda",
    ]
    monkeypatch.setattr(torch.version, "hip", "6.4")
    assert ricci.device("hip").type == "cuda"
    monkeypatch.setenv("RICCI_TARGET", "sycl")
    assert ricci.device().type == "xpu"
    assert not hasattr(torch, "ricci")


def test_the_default_is_no_software_driver(monkeypatch):
    for kind in (torch.cuda, torch.backends.mps, torch.xpu):
        monkeypatch.setattr(kind, "is_available", lambda: False)
    driver = targets.find_device(require_target("vulkan"))
    monkeypatch.setattr(targets, "find_device", lambda name: driver)
    monkeypatch.setattr(driver, "is_gpu", False)
    assert ricci.device() == torch.device("cpu")
    monkeypatch.setattr(driver, "is_gpu", True)
    monkeypatch.setattr("ricci.pytorch.device.registration.register", lambda name: name)
    assert ricci.device() in ("vulkan", "directx")


def test_mistakes_are_named(monkeypatch):
    monkeypatch.setattr(torch.xpu, "is_available", lambda: False)
    with pytest.raises(TargetError, match="sycl target needs PyTorch's `xpu` device"):
        ricci.device("sycl")
    for wrong in ("gpu", "", 0):
        with pytest.raises(ArgumentError, match="is not a target"):
            ricci.device(wrong)
    with pytest.raises(ArgumentError, match="vulkan has no architectures"):
        ricci.device("vulkan:1")
    monkeypatch.setattr(torch._C, "_get_privateuse1_backend_name", lambda: "npu")
    with pytest.raises(TargetError, match="`npu` has taken it"):
        ricci.device("vulkan")
