"""Compiles CUDA text as C++."""

import ctypes
import re
import shutil
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

from ricci import cache as disk
from ricci.errors import TargetError
from ricci.targets.dialect import ENTRY

_FOLDER = Path(__file__).parent
_FLAGS = ("-std=c++17", "-w", "-shared", "-fPIC", "-pipe", "-fno-exceptions", "-fno-strict-aliasing")
_KERNEL_FLAGS = ("-O0", "-ffp-contract=off", "-fsanitize=alignment,bounds", "-fvisibility=hidden")
_ASM = re.compile(r'asm(?: volatile)?\("([\w.]+) [^"]*"\s*:\s*"=\w"\((\w+)\)\s*:([^;]*)\);')


@cache
def find_compiler() -> str:
    if sys.platform == "linux" and (path := shutil.which("g++")):
        return path
    raise TargetError("the CUDA stand-in needs Linux and g++")


def _text(*names: str) -> str:
    return "".join((_FOLDER / name).read_text() for name in names)


def _library(source: str, flags: tuple[str, ...], mode: int = ctypes.RTLD_LOCAL) -> ctypes.CDLL:
    with tempfile.TemporaryDirectory(prefix="ricci-stand-in-") as folder:
        path = Path(folder, "kernel.so")
        command = [find_compiler(), *_FLAGS, *flags, "-x", "c++", "-", "-nodefaultlibs", "-lm", "-lc"]

        def build() -> bytes:
            done = subprocess.run([*command, "-o", path], input=source, capture_output=True, text=True)
            assert done.returncode == 0, done.stderr[:3000]
            return path.read_bytes()

        path.write_bytes(disk.cached([*command, source], build))
        return ctypes.CDLL(str(path), mode)


@cache
def load_scheduler() -> ctypes.CDLL:
    # A fortified longjmp refuses to jump to another stack.
    return _library(_text("fibres.h", "fibres.cpp"), ("-O1", "-U_FORTIFY_SOURCE"), ctypes.RTLD_GLOBAL)


def _as_call(asm: re.Match[str]) -> str:
    mnemonic, result, operands = asm.groups()
    arguments = re.sub(r'"\w"', "", operands)
    return f"{result} = ptx::{mnemonic.replace('.', '_')}({arguments});"


def load_kernel(source: str) -> ctypes.CDLL:
    """The scheduler must be loaded first."""
    headers = _text("fibres.h", "cuda.h", "ptx.h")
    return _library(f"{headers}#line 1\n{_ASM.sub(_as_call, source)}EXPORT_LAUNCH({ENTRY})\n", _KERNEL_FLAGS)
