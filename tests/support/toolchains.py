"""Skips for what this machine lacks. With RICCI_REQUIRE_TOOLCHAINS=1, whatever can be installed must be."""

import os
import shutil
import sysconfig
from pathlib import Path
from typing import NoReturn

import pytest

from ricci import targets
from ricci.errors import TargetError

STAND_IN = "cuda_stand_in"
STAND_IN_ON_HOST = f"{STAND_IN}:host"  # it runs on the caller's arrays, so kernels meet their strides
# These have few cores, so that a persistent block takes several tiles.
STAND_IN_ARCHITECTURES = tuple(f"{STAND_IN}:{name}" for name in ("sm_80", "sm_89", "sm_90a"))
COMPILED_TARGETS = ("cpu", "opencl", STAND_IN, "cuda")
HIP_STAND_IN, METAL_STAND_IN, HLSL_ON_VULKAN = "hip_stand_in", "metal_stand_in", "hlsl_on_vulkan"
HIP_STAND_INS = (f"{HIP_STAND_IN}:gfx942", f"{HIP_STAND_IN}:gfx1100")  # waves of 64, and of 32
STAND_IN_BACK_ENDS = {
    name: f"tests.support.{name}" for name in (STAND_IN, HIP_STAND_IN, METAL_STAND_IN, HLSL_ON_VULKAN)
}
RUNS_SYCL = os.environ.get("RICCI_TEST_SYCL") == "1"


def has_float64(name: str) -> bool:
    return name == targets.REFERENCE or bool(targets.find_target(name).capabilities.has_float64)


def missing_toolchain(reason: str) -> NoReturn:
    if os.environ.get("RICCI_REQUIRE_TOOLCHAINS") == "1":
        pytest.fail(f"a required toolchain is missing: {reason}", pytrace=False)
    pytest.skip(reason)


def require_program(name: str) -> str:
    """Its path."""
    return shutil.which(name) or missing_toolchain(f"`{name}` is not installed")


def require_cuda_tool(name: str) -> Path:
    """From NVIDIA's wheels, or else from a toolkit."""
    wheels = os.path.join(sysconfig.get_path("purelib"), "nvidia", "cu13", "bin")
    return Path(shutil.which(name, path=wheels) or require_program(name)).resolve()


def require_nvrtc() -> None:
    from ricci.targets.cuda.compiler import compiler_name

    try:
        compiler_name()
    except TargetError as error:
        missing_toolchain(str(error))


def require_hiprtc() -> None:
    from ricci.targets.hip.compiler import find_compiler

    try:
        find_compiler()
    except TargetError as error:
        missing_toolchain(str(error))


def require_target(name: str) -> str:
    """The name, if that target can run here. Hardware cannot be installed, so its lack is always a skip."""
    if name == targets.REFERENCE:
        return name
    if name == "sycl" and not RUNS_SYCL:
        pytest.skip("icpx takes seconds for each kernel: run `make test-sycl`")
    is_hardware = name.partition(":")[0] in ("cuda", "directx", "hip", "metal") or name.startswith(
        ("cpu:", "sycl:")
    )
    try:
        device = targets.find_device(name)
    except TargetError as error:
        pytest.skip(str(error)) if is_hardware else missing_toolchain(str(error))
    try:
        assert device.description
    except TargetError as error:
        missing_toolchain(str(error))
    return name
