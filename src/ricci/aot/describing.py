"""Sums up a package's routines for its manifest."""

from collections.abc import Sequence
from typing import Any

import ricci
from ricci.aot.architectures import features_of
from ricci.aot.contents import Contents
from ricci.aot.listing import Listing
from ricci.aot.manifest import WEIGHTS, Declared, Library, Manifest, Variant, family_of
from ricci.aot.printing.header import header_file
from ricci.aot.routine import Parameter, Routine
from ricci.ir import ops
from ricci.ir.printer import show


def manifest_of(
    name: str, contents: Contents, libraries: Sequence[Library], runtimes: Sequence[str] = ()
) -> Manifest:
    """`runtimes` are the files of SYCL's runtime that the libraries need."""
    by_target: dict[str, list[Routine]] = {}
    for routine in contents.routines:
        by_target.setdefault(routine.target, []).append(routine)
    return Manifest(
        producer=f"ricci {ricci.__version__}",
        name=name,
        kind=contents.kind,
        header=header_file(name),
        weights=None if contents.weights is None else WEIGHTS,
        parameters=list(map(_declared, contents.routines[-1].parameters)),
        takes=contents.takes,
        returns=contents.returns,
        has_memory=any(map(_writes_what_it_holds, contents.routines)),
        libraries=list(libraries),
        variants=[_variant(target, routines, runtimes) for target, routines in by_target.items()],
    )


def _declared(parameter: Parameter) -> Declared:
    shape = [size.attr if size.is_const else show(size) for size in parameter.shape]
    return Declared(parameter.name, parameter.role, parameter.dtype.name, shape, parameter.aliases)


def _writes_what_it_holds(routine: Routine) -> bool:
    written = {step.tensors[handle] for step in routine.steps for handle in step.executable.written}
    return any(parameter.name in written for parameter in routine.held)


def _variant(target: str, routines: Sequence[Routine], runtimes: Sequence[str]) -> Variant:
    family, listings = family_of(target), list(map(Listing, routines))
    entries = [launch.entry for listing in listings for launch in listing.launches]
    return Variant(
        target=target,
        features=[*features_of(target, entries), *(runtimes if family == "sycl" else ())],
        shared_bytes=0 if family == "cpu" else max(listing.shared_bytes for listing in listings),
        cases=list(map(_case, routines, listings)),
        threads=max((entry.threads for entry in entries), default=0),
        buffers=max((entry.buffers for entry in entries), default=0),
    )


def _case(routine: Routine, listing: Listing) -> dict[str, Any]:
    """The arena is that of the sizes that its kernels were scheduled for."""
    sizes = [
        size for p in routine.arguments for size in (*p.shape, *([p.value] if p.value is not None else []))
    ]
    symbols = sorted({symbol for size in sizes for symbol in size.free}, key=show)
    origins = [launch.provenance for step in routine.steps for launch in step.executable.launches]
    return {
        "arguments": [str(_declared(p)) for p in routine.arguments if p.role != "output" and not p.is_number],
        "sizes": {show(s): {"least": s.low, "most": s.high, "planned": ops.hint(s)} for s in symbols},
        "arena_bytes": ops.hint(listing.arena_bytes),
        "kernels": [
            {"statements": list(p.statements), "schedule": p.schedule, "parameters": p.parameters}
            for p in origins
        ],
    }
