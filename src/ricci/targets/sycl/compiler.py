"""Finds Intel's compiler and runs it. A library holds SPIR-V, which the driver compiles for its device."""

import os
import re
import shutil
import subprocess
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from ricci import cache as disk
from ricci import leftovers
from ricci.errors import TargetError

# The default model would assume that nothing is NaN. Indices may pass 32 bits, and memory is reinterpreted.
_OPTIONS = (
    *("-fsycl", "-O2", "-std=c++17", "-w", "-shared", "-fPIC", "-fp-model=precise", "-ffp-contract=off"),
    *("-fno-sycl-id-queries-fit-in-int", "-fno-strict-aliasing"),
)
PORTABLE_OPTIONS = (*_OPTIONS, "-no-intel-lib", "-s")


@cache
def find_compiler() -> Path:
    if os.name == "posix" and (path := shutil.which("icpx")):
        return Path(path)
    raise TargetError(
        "the sycl target needs Linux, and Intel's `icpx` on PATH. Install oneAPI's DPC++ compiler, "
        "and run its setvars.sh."
    )


def compile_library(source: str) -> bytes:
    return _compiled(source, [*_OPTIONS, f"-Wl,-rpath,{find_compiler().resolve().parents[1] / 'lib'}"])


def compile_portable_library(source: str) -> bytes:
    """For another machine, which needs SYCL's runtime and nothing else of Intel's compiler."""
    return _compiled(source, PORTABLE_OPTIONS)


def runtimes_named(image: bytes) -> list[str]:
    """The versions of SYCL's runtime that these bytes are linked to."""
    return sorted({name.decode() for name in re.findall(rb"libsycl\.so\.\d+", image)})


def _compiled(source: str, options: Sequence[str]) -> bytes:
    compiler = find_compiler()
    real = compiler.resolve()

    def build() -> bytes:
        try:
            with leftovers.scratch_folder() as folder:
                Path(folder, "kernel.cpp").write_text(source)
                command = [str(compiler.absolute()), *options, "kernel.cpp", "-o", "kernel.so"]
                done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
                if done.returncode:
                    raise TargetError(f"`{compiler}` failed:\n{done.stderr[:2000].strip()}")
                return Path(folder, "kernel.so").read_bytes()
        except OSError as error:
            raise TargetError(f"cannot run `{compiler}`: {error}") from None

    return disk.cached([f"{real} {real.stat().st_size} {real.stat().st_mtime_ns}", *options, source], build)
