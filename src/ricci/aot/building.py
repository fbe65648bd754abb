"""Compiles routines to shared libraries, one for each kind of machine. It needs no GPU, and no CMake."""

import hashlib
import os
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from types import MappingProxyType

from ricci import cache as disk
from ricci import leftovers
from ricci.aot import architectures
from ricci.aot.printing.kernel_files import KernelFile
from ricci.aot.printing.sources import INCLUDE_FOLDERS, RUNTIME, Library, Programs, Sources
from ricci.aot.routine import Routine
from ricci.errors import StorageError, UnsupportedError
from ricci.targets.cpu.compiler import FLAGS, find_compiler, find_cross_compiler

_OBJECT = (*FLAGS, "-c", "-fPIC", "-fvisibility=hidden", "-pipe")
_SYSTEM_LIBRARIES = ("-pthread", "-Wl,--as-needed", "-ldl", "-lm")


@dataclass(frozen=True)
class Build:
    machine: str
    targets: tuple[str, ...]  # the best first
    library: bytes
    programs: dict[str, bytes]  # each finds the library in its own folder


def library_file(name: str) -> str:
    return f"libricci_{name}.so"


def build(name: str, routines: Sequence[Routine], programs: Programs = MappingProxyType({})) -> list[Build]:
    if sys.platform != "linux":
        raise UnsupportedError(
            "packages are built on Linux. Elsewhere, write a CMake project with `sources`."
        )
    sources = Sources(name, routines, programs)
    try:
        with leftovers.scratch_folder() as folder:
            builders = [_Builder(folder, sources, library) for library in sources.libraries]
            for path, content in sources.files.items():
                _write(Path(folder, path), content)
            return [builder.build() for builder in builders]
    except OSError as error:
        raise StorageError(f"cannot build in the temporary folder, which TMPDIR chooses: {error}") from None


def _write(path: Path, content: bytes) -> str:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return str(path)


class _Builder:
    def __init__(self, folder: Path, sources: Sources, library: Library) -> None:
        self.folder, self.sources, self.library = folder, sources, library
        is_native = library.machine == architectures.host_machine()
        self.compiler = find_compiler() if is_native else find_cross_compiler(library.machine)
        self.definitions = [f"-D{definition}" for definition in sources.definitions]
        self.includes = [f"-I{folder / name}" for name in INCLUDE_FOLDERS]

    def build(self) -> Build:
        library, file = self.library, library_file(self.sources.name)
        flags = [*self.definitions, *(f"-D{definition}" for definition in library.definitions)]
        jobs = [partial(self._object, RUNTIME, flags, ("runtime/",))]
        jobs += [partial(self._kernel, kernel) for kernel in library.kernels]
        with ThreadPoolExecutor(os.cpu_count()) as compilers:
            objects = [path for paths in compilers.map(lambda job: job(), jobs) for path in paths]
        # Its arithmetic runs once for each set of sizes, so it is not worth the time of optimising it.
        tables = [
            "-O0",
            "-fPIC",
            "-fvisibility=hidden",
            *self.definitions,
            *self.includes,
            str(self.folder / library.tables),
        ]
        image = self.compiler.output(
            ["-shared", "-s", f"-Wl,-soname,{file}", *tables, *objects, *_SYSTEM_LIBRARIES]
        )
        linked = _write(self.folder / library.machine / file, image)
        programs = {name: self._program(paths, linked) for name, paths in self.sources.programs.items()}
        return Build(library.machine, library.targets, image, programs)

    def _kernel(self, file: KernelFile) -> list[str]:
        """The objects to link. A GPU's kernel has none: the tables embed it."""
        if not file.family.embedded_suffix:
            return self._object(file.path, [f"-m{name}" for name in architectures.features_of(file.target)])
        translate, architecture = file.family.compile, architectures.architecture_of(file.target)
        code = translate(file.source, architecture) if translate else file.source.encode()
        _write(self.folder / "data" / file.embedded, code)
        return []

    def _object(self, path: str, flags: Sequence[str], included: tuple[str, ...] = ()) -> list[str]:
        """`included` are the folders of the files that it may include."""
        read = [
            content
            for name, content in self.sources.files.items()
            if name == path or name.startswith(included)
        ]
        options = [*_OBJECT, *flags]
        key = [*self.compiler.key, *options, path, hashlib.sha256(b"\0".join(read)).hexdigest()]
        image = disk.cached(
            key, lambda: self.compiler.output([*options, *self.includes, str(self.folder / path)])
        )
        return [_write(self.folder / self.library.machine / f"{path}.o", image)]

    def _program(self, paths: list[str], library: str) -> bytes:
        objects = [
            made for path in paths for made in self._object(path, self.definitions, ("include/", "programs/"))
        ]
        return self.compiler.output(["-s", *objects, library, "-Wl,-rpath,$ORIGIN", *_SYSTEM_LIBRARIES])
