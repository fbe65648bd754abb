"""Builds a package's members from its contents, and writes them."""

import sys
from importlib.resources import files
from pathlib import Path

from ricci.aot import archive, destinations
from ricci.aot.archive import Member
from ricci.aot.building import build, library_file
from ricci.aot.contents import Contents
from ricci.aot.describing import manifest_of
from ricci.aot.manifest import WEIGHTS, Library
from ricci.aot.printing.header import header, header_file
from ricci.aot.printing.project import project_files
from ricci.aot.printing.shader_sources import LANGUAGES, shader_files
from ricci.files import replacing
from ricci.targets.sycl.compiler import runtimes_named

_TRAINER = "train"


def write_package(path: Path, name: str, contents: Contents) -> None:
    members, libraries = {header_file(name): Member(header(name, contents.routines).encode())}, []
    builds = build(name, contents.routines, _programs(contents))
    for made in builds:
        library = f"{made.machine}/{library_file(name)}"
        trainer = f"{made.machine}/{_TRAINER}" if made.programs else None
        members[library] = Member(made.library)
        members |= {trainer: Member(made.programs[_TRAINER], is_program=True)} if trainer else {}
        libraries.append(Library(sys.platform, made.machine, library, list(made.targets), trainer))
    runtimes = [file for made in builds if "sycl" in made.targets for file in runtimes_named(made.library)]
    described = manifest_of(name, contents, libraries, runtimes).as_dict()
    with replacing(path) as file:
        archive.write(file, archive.with_manifest(described, members | _weights(contents)))


def write_project(folder: Path, name: str, contents: Contents) -> None:
    """Shaders are for another program to launch. The other targets make a CMake project."""
    linked = [routine for routine in contents.routines if routine.target not in LANGUAGES]
    project = project_files(name, linked, _programs(contents)) if linked else {}
    for target in LANGUAGES:
        if routines := [routine for routine in contents.routines if routine.target == target]:
            project |= shader_files(target, routines)
    members = {relative: Member(content) for relative, content in project.items()} | _weights(contents)
    destinations.write_folder(
        folder, archive.with_manifest(manifest_of(name, contents, []).as_dict(), members)
    )


def _programs(contents: Contents) -> dict[str, dict[str, str]]:
    sources = sorted((files("ricci.aot") / "c" / "trainer").iterdir(), key=lambda file: file.name)
    return {_TRAINER: {file.name: file.read_text() for file in sources}} if contents.kind == "step" else {}


def _weights(contents: Contents) -> dict[str, Member]:
    return {} if contents.weights is None else {WEIGHTS: Member(contents.weights, is_packed=False)}
