"""Finds the system's C compiler and runs it."""

import os
import shlex
import shutil
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

from ricci import cache as disk
from ricci import forks, leftovers
from ricci.errors import TargetError

# Ricci forms multiply-adds itself, and reinterprets memory freely.
FLAGS = (
    "-O2",
    "-std=gnu11",
    "-w",
    "-Wno-psabi",
    "-ffp-contract=off",
    "-fno-math-errno",
    "-fno-trapping-math",
    "-fno-strict-aliasing",
    # gcc 12.2 may address a load from a base of zero, take that for a null pointer, and drop the whole call.
    "-fno-delete-null-pointer-checks",
    "-falign-functions=64",  # so that a loop lies across cache lines alike in a package and in Python
)
# gcc 12.2 may give wrong addresses to masked accesses that it made itself. clang refuses this flag.
GCC_FLAG = "-fno-tree-loop-if-convert"
_INSTALL = "Install gcc or clang (`apt install gcc`, `xcode-select --install`, MinGW-w64), or name one in CC."
_OPENMP_PROBE = "int omp_get_thread_num(void);\nint f(void) { return omp_get_thread_num(); }\n"
_PLAIN_PROBE = "int f(void) { return 0; }\n"


@dataclass(frozen=True)
class Compiler:
    command: tuple[str, ...]
    identity: str  # changes when the compiler is replaced

    def library(self, source: str, flags: Sequence[str]) -> bytes:
        """A shared library, from the cache if it is there."""
        options = [*FLAGS, *flags, "-shared", "-fPIC", "-pipe"]
        return disk.cached([*self.key, *options, source], lambda: self._run(source, options))

    @property
    def key(self) -> list[str]:
        """All that `output` depends on, besides its arguments."""
        return [self.identity, *self.command, GCC_FLAG]

    def _run(self, source: str, options: list[str]) -> bytes:
        return self.output([*options, "-x", "c", "-", "-lm"], source)

    @forks.held_off(is_awaited=True)
    def output(self, arguments: Sequence[str], source: str = "") -> bytes:
        """What it writes when it is run with these arguments, and `source` as its input."""
        try:
            with leftovers.scratch_folder() as folder:
                output = Path(folder, "kernel.so")
                command = [*self.command, *[GCC_FLAG] * self._is_gcc, *arguments, "-o", str(output)]
                own = {**os.environ, "TMPDIR": str(folder)}  # a compiler that is killed leaves its files
                done = subprocess.run(
                    command, input=source, capture_output=True, text=True, errors="replace", env=own
                )
                if done.returncode or not output.exists():
                    raise self._failure(done)
                return output.read_bytes()
        except OSError as error:
            raise TargetError(f"cannot run the C compiler `{self.command[0]}`: {error}") from None

    @cached_property
    def _is_gcc(self) -> bool:
        """Its name does not tell: Apple's `gcc` is clang."""
        done = subprocess.run(
            [*self.command, "--version"], input="", capture_output=True, text=True, errors="replace"
        )
        if done.returncode:  # a wrong answer would stay in the cache
            raise self._failure(done)
        return "Free Software Foundation" in done.stdout

    def _failure(self, done: subprocess.CompletedProcess[str]) -> TargetError:
        cause = done.stderr[:2000].strip() or f"its exit status was {done.returncode}"
        return TargetError(f"the C compiler `{self.command[0]}` failed:\n{cause}")

    @cached_property
    def has_openmp(self) -> bool:
        try:
            return bool(self.library(_OPENMP_PROBE, ["-fopenmp"]))
        except TargetError:
            # This raises if the disk is full, which must not cost the process its threads for good.
            self._run(_PLAIN_PROBE, ["-shared", "-fPIC"])
            return False


def find_compiler() -> Compiler:
    return _find(os.environ.get("CC", ""), os.environ.get("PATH"))


def find_cross_compiler(machine: str) -> Compiler:
    """For Linux on `aarch64` or `x86-64`."""
    name = f"{machine.replace('-', '_')}-linux-gnu-gcc"
    if not shutil.which(name):
        raise TargetError(
            f"a package for {machine} needs `{name}` (`apt install gcc-{machine}-linux-gnu`). "
            "For another toolchain, write a CMake project with `sources`."
        )
    return _find(name, os.environ.get("PATH"))


@cache
def _find(chosen: str, search_path: str | None) -> Compiler:
    # gcc comes first: its OpenMP library is PyTorch's, and two pools of spinning threads fight.
    words = [chosen] if shutil.which(chosen) else shlex.split(chosen, posix=os.name != "nt")
    for name, *options in [words] if words else [["gcc"], ["cc"], ["clang"]]:
        if path := shutil.which(name, path=search_path):
            status = os.stat(path)
            return Compiler(
                (path, *options), f"{os.path.realpath(path)} {status.st_size} {status.st_mtime_ns}"
            )
    problem = f"CC names `{chosen}`, which is not a program" if words else "the cpu target needs a C compiler"
    raise TargetError(f"{problem}. {_INSTALL}")
