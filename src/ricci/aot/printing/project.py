"""Routines as a CMake project, which builds without Ricci and with any toolchain that has gcc or clang."""

from collections.abc import Iterable, Iterator, Sequence
from types import MappingProxyType

from ricci.aot import architectures
from ricci.aot.families import FAMILIES
from ricci.aot.manifest import family_of
from ricci.aot.printing.c_text import fixed_file
from ricci.aot.printing.sources import Library, Programs, Sources
from ricci.aot.routine import Routine
from ricci.targets.cpu.compiler import FLAGS, GCC_FLAG

_FUNCTIONS = "ricci.cmake"


def project_files(
    name: str, routines: Sequence[Routine], programs: Programs = MappingProxyType({})
) -> dict[str, bytes]:
    """By relative path."""
    sources = Sources(name, routines, programs)
    lists = "\n".join(_lists(sources)) + "\n"
    return {"CMakeLists.txt": lists.encode(), _FUNCTIONS: fixed_file(_FUNCTIONS).encode(), **sources.files}


def _lists(sources: Sources) -> Iterator[str]:
    library = f"ricci_{sources.name}"
    yield "# Written by Ricci. BUILD_SHARED_LIBS=OFF makes the library static."
    yield "cmake_minimum_required(VERSION 3.18)"
    yield f"project({library} C)"
    yield f"include({_FUNCTIONS})"
    yield ""
    yield f"ricci_library({library} {' '.join(FLAGS)} $<$<COMPILE_LANG_AND_ID:C,GNU>:{GCC_FLAG}>)"
    is_portable = not any(
        architectures.machine_of(target) for part in sources.libraries for target in part.targets
    )
    if is_portable:
        yield from _contents(library, sources.libraries[0])
    else:
        yield f"ricci_find_machine(machine {' '.join(part.machine for part in sources.libraries)})"
        for part in sources.libraries:
            yield f'if(machine STREQUAL "{part.machine}")'
            yield from ("  " + line for line in _contents(library, part))
            yield "endif()"
    for program, paths in sources.programs.items():
        yield from _command(f"ricci_program({library} {program}", paths)


def _contents(library: str, part: Library) -> Iterator[str]:
    yield f"ricci_tables({' '.join([library, part.tables, *part.definitions])})"
    for target in dict.fromkeys(file.target for file in part.kernels):
        paths = [file.path for file in part.kernels if file.target == target]
        family, architecture = family_of(target), architectures.architecture_of(target)
        if family == "cpu":
            flags = ";".join(f"-m{feature}" for feature in architectures.features_of(target))
            yield from _command(f'ricci_cpu_kernels({library} "{flags}"', paths)
        elif FAMILIES[family].compile:
            options = ";".join(FAMILIES[family].options)
            start = f'ricci_{family}_kernels({library} {part.tables} "{architecture}" "{options}"'
            yield from _command(start, paths)
        else:
            yield from _command(f"ricci_text_kernels({library} {part.tables}", paths)


def _command(start: str, paths: Iterable[str]) -> list[str]:
    return [start, *(f"  {path}" for path in paths), ")"]
