"""Writes a set's sources: a file for each instance, the registry, a manifest and a CMake project."""

import os
from collections.abc import Mapping
from dataclasses import asdict
from importlib import resources
from pathlib import Path

import ricci
from ricci.aot.archive import MANIFEST, Member, with_manifest
from ricci.aot.destinations import write_folder
from ricci.cutlass import descriptions
from ricci.cutlass.folder import FORMAT, KIND, TABLE, Measurements, read_instances, source_path
from ricci.cutlass.instances import AMPERE, HOPPER, NONE, WIDEST_BYTES, Instance

HEADERS = ("ricci_cutlass.h", "kernel.h", "common.cuh", "sm80.cuh", "sm90.cuh")
REGISTRY = "registry.cpp"
FLAGS = ("-O3", "-DNDEBUG", "--expt-relaxed-constexpr", "-w")
# A driver refuses PTX from a newer compiler, so Hopper gets Ampere's kernels as machine code too.
CODES = {
    AMPERE: (
        "-gencode=arch=compute_80,code=sm_80",
        "-gencode=arch=compute_80,code=sm_90",
        "-gencode=arch=compute_80,code=compute_80",
    ),
    HOPPER: ("-gencode=arch=compute_90a,code=sm_90a",),
}


def generate(instances: Mapping[str, Instance], folder: Path) -> list[str]:
    """Returns the files that have changed."""
    if os.path.lexists(folder / MANIFEST):
        read_instances(folder)  # the files of a package, or of a newer set, are not ours to replace
    measured, ordered = Measurements.read(folder), dict(sorted(instances.items()))
    fixed = resources.files(__package__) / "c"
    texts = {
        **{name: (fixed / name).read_text("utf-8") for name in (*HEADERS, REGISTRY, "CMakeLists.txt")},
        "instances.inc": "".join(map(_listed, ordered, ordered.values())),
        "instances.cmake": _cmake_lists(ordered),
        **{source_path(name): descriptions.source_of(instance) for name, instance in ordered.items()},
    }
    description = {
        "kind": KIND,
        "format": FORMAT,
        "producer": f"ricci {ricci.__version__}",
        "cutlass": descriptions.version(),
        "instances": {name: asdict(instance) for name, instance in ordered.items()},
    }
    changed = write_folder(
        folder, with_manifest(description, {n: Member(t.encode()) for n, t in texts.items()})
    )
    return changed + [TABLE] * measured.write_table(folder)


def without(name: str) -> str:
    """The macro that leaves an instance out of the registry."""
    return f"WITHOUT_{name}"


def _listed(name: str, i: Instance) -> str:
    operands = (
        (i.a, i.layout_a, i.alignment),
        (i.b, i.layout_b, i.alignment),
        *((dtype, i.layout_d, i.result_alignment(dtype)) for dtype in (i.c, i.d)),
    )
    described = ", ".join(
        f"{{RICCI_CUTLASS_{t.upper()}, {layout.upper()}, {n}}}" for t, layout, n in operands
    )
    is_ampere = i.architecture == AMPERE
    needs_c = is_ampere and i.is_fused and i.c != NONE  # its visitor loads C whatever beta is
    flags = ", ".join(str(flag).lower() for flag in (i.bias, needs_c, i.is_fast))
    return f"""\
#ifndef {without(name)}
INSTANCE({name},
         {described},
         RICCI_CUTLASS_SCALING_{i.scaling.upper()}, {flags}, {WIDEST_BYTES * is_ampere}, {min(i.tile[:2])})
#endif
"""


def _cmake_lists(instances: Mapping[str, Instance]) -> str:
    lines = ["# Written by Ricci."]
    for architecture, codes in CODES.items():
        if paths := [
            f"  {source_path(name)}" for name, i in instances.items() if i.architecture == architecture
        ]:
            lines += [f'ricci_instances("{";".join((*FLAGS, *codes))}"', *paths, ")"]
    return "\n".join([*lines, ""])
