"""Compiles with NVRTC, which needs no driver."""

from functools import cache
from typing import Any

from ricci import cache as disk
from ricci.errors import TargetError

INSTALL = "Install Ricci's `cuda` extra: pip install 'ricci[cuda]'."


@cache
def _nvrtc() -> tuple[Any, str]:
    try:
        from cuda.bindings import nvrtc

        _, major, minor = nvrtc.nvrtcVersion()
    except Exception as error:  # the loader's own errors have no common base
        raise TargetError(
            f"the cuda target needs cuda-bindings and NVRTC ({str(error).splitlines()[0]}). {INSTALL}"
        ) from None
    return nvrtc, f"NVRTC {major}.{minor}"


def compiler_name() -> str:
    return _nvrtc()[1]


def compile_image(source: str, architecture: str) -> bytes:
    """A cubin for `sm_90a` and its like, PTX for `compute_80`."""
    options = [
        f"--gpu-architecture={architecture}",
        "--fmad=false",  # Ricci forms multiply-adds itself,
        "--no-cache",  # and keeps the images itself
        "--minimal",
    ]
    return disk.cached([compiler_name(), *options, source], lambda: _compile(source, options, architecture))


def _compile(source: str, options: list[str], architecture: str) -> bytes:
    nvrtc, name = _nvrtc()
    _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"kernel.cu", 0, [], [])

    def result(kind: str) -> bytes:
        content = bytearray(getattr(nvrtc, f"nvrtcGet{kind}Size")(program)[1])
        getattr(nvrtc, f"nvrtcGet{kind}")(program, content)
        return bytes(content)

    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), [option.encode() for option in options])
        if status:
            log = result("ProgramLog").decode(errors="replace").strip("\0\n")
            raise TargetError(f"{name} failed for {architecture}:\n{log[:2000]}")
        return result("CUBIN" if architecture.startswith("sm_") else "PTX")
    finally:
        nvrtc.nvrtcDestroyProgram(program)
