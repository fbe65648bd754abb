"""A built set's C interface, from Python."""

import ctypes
from ctypes import byref, c_float, c_int, c_int64, c_size_t, c_void_p
from functools import lru_cache
from pathlib import Path

from ricci.cutlass.folder import LIBRARY, read_instances
from ricci.cutlass.instances import TYPES
from ricci.errors import ArgumentError, StorageError, TargetError
from ricci.targets.cpu.runtime import open_library

_VERSION = 1
OTHER_LAYOUTS = 4
_OTHER_DEVICE = 9  # from this status on, the fault is not the arguments'
TYPE_NUMBERS = {name: number for number, name in enumerate(TYPES)}


class Matrix(ctypes.Structure):
    _fields_ = (("data", c_void_p), ("type", c_int), ("row_stride", c_int64), ("column_stride", c_int64))


class Problem(ctypes.Structure):
    _fields_ = (
        *((size, c_int64) for size in "mnk"),
        *((matrix, Matrix) for matrix in "abcd"),
        ("alpha", c_float),
        ("beta", c_float),
        ("scaling", c_int),
        ("fast_accumulation", c_int),
        *((vector, c_void_p) for vector in ("scale_a", "scale_b", "bias")),
    )


class Choice(ctypes.Structure):
    _fields_ = (("instance", c_int), ("swizzle", c_int), ("workspace_bytes", c_size_t))


@lru_cache(16)
def _opened(path: Path, *_version: int) -> ctypes.CDLL:
    """A private copy, since the loader would give the old library for the path of a new one."""
    return open_library(path.read_bytes())


class Registry:
    def __init__(self, folder: Path) -> None:
        self.folder, listed = folder.absolute(), read_instances(folder)
        stale = StorageError(f"`{folder}` is not built, or has changed since. Run `ricci cutlass build`.")
        try:
            status = (path := self.folder / LIBRARY).stat()
            self._library = library = _opened(path, status.st_ino, status.st_mtime_ns, status.st_size)
            if library.ricci_cutlass_version() != _VERSION:
                raise stale
        except (OSError, AttributeError):
            raise stale from None
        library.ricci_cutlass_name.restype = library.ricci_cutlass_message.restype = ctypes.c_char_p
        self.names = [library.ricci_cutlass_name(i).decode() for i in range(library.ricci_cutlass_count())]
        if not listed.keys() >= set(self.names):
            raise stale
        self.instances = {name: listed[name] for name in self.names}

    def __reduce__(self) -> tuple[type["Registry"], tuple[Path]]:
        return Registry, (self.folder,)

    def choose(self, problem: Problem) -> Choice | int:
        """The table's, or the status that says why there is none."""
        return self._library.ricci_cutlass_choose(byref(problem), byref(choice := Choice())) or choice

    def check(self, problem: Problem, name: str, swizzle: int = 1) -> Choice | int:
        choice = Choice(self.names.index(name), swizzle)
        return self._library.ricci_cutlass_check(byref(problem), byref(choice)) or choice

    def run(self, problem: Problem, choice: Choice, workspace: int, stream: int) -> None:
        arguments = byref(problem), byref(choice), c_void_p(workspace), c_void_p(stream)
        if status := self._library.ricci_cutlass_run(*arguments):
            raise self.refusal(status, f"`{self.names[choice.instance]}` did not run")

    def refusal(self, status: int, start: str) -> Exception:
        kind = TargetError if status >= _OTHER_DEVICE else ArgumentError
        return kind(f"{start}: {self._library.ricci_cutlass_message(status).decode()}")
