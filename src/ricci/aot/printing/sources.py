"""The source files of a package's libraries. Ricci's own build and CMake compile the same ones."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ricci.aot import architectures
from ricci.aot.manifest import family_of
from ricci.aot.printing.c_text import c_name, fixed_file
from ricci.aot.printing.header import header, header_file, prefix
from ricci.aot.printing.kernel_files import KernelFile
from ricci.aot.printing.tables import Tables
from ricci.aot.routine import Routine
from ricci.errors import InternalError
from ricci.targets.cpu.dialect import BLOCKS_MACRO

# By the program's name: the text of one C file, or the texts of its files by their names.
Programs = Mapping[str, str | Mapping[str, str]]

RUNTIME = "runtime/runtime.c"
INCLUDE_FOLDERS = ("include", "runtime", "data")


class Library(NamedTuple):
    """Its paths are relative."""

    machine: str
    targets: tuple[str, ...]
    tables: str
    kernels: tuple[KernelFile, ...]

    @property
    def definitions(self) -> list[str]:
        """They give the runtime the back ends that it needs."""
        return [f"RICCI_HAS_{name.upper()}" for name in sorted(set(map(family_of, self.targets)) - {"cpu"})]


class Sources:
    def __init__(self, name: str, routines: Sequence[Routine], programs: Programs) -> None:
        if any(text != c_name(text) for text in (name, *programs)):
            raise InternalError(f"the names {[name, *programs]} are not all fit for C")
        self.name, self.files = name, dict[str, bytes]()
        self.definitions = [f"RICCI_PREFIX={prefix(name)}", f'RICCI_HEADER="{header_file(name)}"']
        self._add(f"include/{header_file(name)}", header(name, routines))
        runtime = fixed_file("runtime.c")
        for part in ["runtime.c", "interface.h", *re.findall(r'#include "(.*)"', runtime)]:
            self._add(f"runtime/{part}", fixed_file(part))
        machines = architectures.by_machine(routine.target for routine in routines)
        self.libraries = [self._library(machine, targets, routines) for machine, targets in machines.items()]
        self.programs = {program: self._program(program, texts) for program, texts in programs.items()}

    def _add(self, path: str, text: str) -> str:
        self.files[path] = text.encode()
        return path

    def _library(self, machine: str, targets: list[str], routines: Sequence[Routine]) -> Library:
        tables = Tables(
            self.name, {target: [r for r in routines if r.target == target] for target in targets}
        )
        self.files |= {f"data/{file}": content for file, content in tables.initial_values.items()}
        for kernel, symbol in tables.kernels.items():
            is_linked = not kernel.family.embedded_suffix
            self._add(kernel.path, f"#define {BLOCKS_MACRO} {symbol}\n" * is_linked + kernel.source)
        path = self._add(f"tables/{machine}.c", tables.text)
        return Library(machine, tuple(targets), path, tuple(tables.kernels))

    def _program(self, program: str, texts: str | Mapping[str, str]) -> list[str]:
        files = {f"{program}.c": texts} if isinstance(texts, str) else texts
        paths = [self._add(f"programs/{program}/{file}", text) for file, text in files.items()]
        return [path for path in paths if path.endswith(".c")]
