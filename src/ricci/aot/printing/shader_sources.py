"""Shaders as files, with all that another program needs to launch them. docs/shaders.md has the format."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

from ricci.aot.guards import Guards
from ricci.aot.listing import Argument, Listed, Listing
from ricci.aot.printing.formulas import Formulas
from ricci.aot.printing.kernel_files import kernel_name
from ricci.aot.routine import Parameter, Routine
from ricci.ir import ops
from ricci.ir.dtypes import INT64, DType
from ricci.ir.expr import Expr, Rewriter
from ricci.ir.prims import Prim
from ricci.ir.tensor import Fault, Requirement
from ricci.targets.dialect import ENTRY
from ricci.targets.legalize.constants import GRID_ROW

FORMAT = 1


class _Language(NamedTuple):
    suffix: str
    buffers: str  # where the array of that place is bound
    numbers: str
    first_place: int = 0
    has_rows: bool = True  # then the first number counts the blocks, since the last row may have too many


LANGUAGES = {
    "directx": _Language(".hlsl", "u{place}", "b0"),
    "metal": _Language(".metal", "buffer({place})", "buffer({count})", has_rows=False),
    "vulkan": _Language(".wgsl", "binding({place})", "binding(0)", first_place=1),
}


def shader_files(target: str, routines: Sequence[Routine]) -> dict[str, bytes]:
    """By relative path."""
    files, general = dict[str, bytes](), routines[-1]
    cases = [_Case(routine, files).described() for routine in routines]
    parameters = [_declared(p, number, files) for number, p in enumerate(general.arguments + general.held)]
    described = {"format": FORMAT, "target": target, "entry": ENTRY, "parameters": parameters, "cases": cases}
    files["launches.json"] = f"{json.dumps(described, indent=1)}\n".encode()
    return {f"{target}/{name}": content for name, content in files.items()}


def _declared(parameter: Parameter, number: int, files: dict[str, bytes]) -> dict[str, Any]:
    declared: dict[str, Any] = {"name": parameter.name, "role": parameter.role, "type": parameter.dtype.name}
    if parameter.strides:
        declared["strides"] = parameter.strides
    if parameter.initial:
        declared["initial"] = name = f"initial_{number}.bin"
        files[name] = parameter.initial
    return declared


class _Case:
    def __init__(self, routine: Routine, files: dict[str, bytes]) -> None:
        self._routine, self._files, self._language = routine, files, LANGUAGES[routine.target]
        self._guards = Guards(routine)
        self._formulas = Formulas(self._guards)
        self._formula = self._formulas.of

    def described(self) -> dict[str, Any]:
        routine, listing = self._routine, Listing(self._routine)
        requirements = dict.fromkeys(r for step in routine.steps for r in step.executable.requirements)
        return {
            "values": self._formulas.values,  # the others add to it
            "serves": [self._formula(check.holds) for check in self._guards.checks],
            "requires": list(map(self._requirement, requirements)),
            "shapes": [list(map(self._formula, p.shape)) for p in routine.arguments + routine.held],
            "arena_bytes": self._formula(listing.arena_bytes),
            "faults": [list(map(self._message, site)) for site in listing.fault_sites],
            "launches": list(map(self._launch, listing.listed)),
        }

    def _requirement(self, requirement: Requirement) -> dict[str, Any]:
        return {"holds": self._formula(requirement.holds), "message": self._message(requirement.fault)}

    def _message(self, fault: Fault) -> str:
        return "".join(map(str, fault.text))

    def _launch(self, listed: Listed) -> dict[str, Any]:
        language, entry, blocks = self._language, listed.launch.entry, listed.launch.blocks
        file = kernel_name(self._routine.target, entry.source) + language.suffix
        self._files[file] = entry.source.encode()
        rows = ops.minimum(blocks, ops.const(GRID_ROW)), ops.ceil_divide(blocks, GRID_ROW)
        numbers = [(INT64, blocks)] * language.has_rows + list(zip(entry.numbers, _numbers(listed)))
        return {
            "file": file,
            "groups": [*map(self._formula, rows if language.has_rows else (blocks, ops.ONE)), 1],
            "threads": [entry.threads, 1, 1],
            "buffers": [
                self._buffer(argument, place)
                for place, argument in enumerate(listed.arguments[: entry.buffers], language.first_place)
            ],
            "numbers": {
                "binding": language.numbers.format(count=entry.buffers),
                "slots": [{"type": _slot_type(dtype), "value": self._formula(x)} for dtype, x in numbers],
            },
        }

    def _buffer(self, argument: Argument, place: int) -> dict[str, Any]:
        return {
            "binding": self._language.buffers.format(place=place),
            "in": argument.word,
            "offset": self._formula(argument.offset),
            "bytes": self._formula(argument.size),
        }


def _numbers(listed: Listed) -> list[Expr]:
    """Those that the kernel takes, with each scalar named by its parameter's place."""
    launch = listed.launch
    scalars = {
        symbol: ops.symbol(Prim.SCALAR, f"scalar[{argument.word}]", symbol.dtype)
        for symbol, argument in zip(launch.numbers, listed.arguments[launch.entry.buffers :])
        if symbol.op is Prim.SCALAR
    }
    taken = launch.entry.host_numbers.taken if launch.entry.host_numbers else launch.numbers
    return list(map(Rewriter(lambda old, new: scalars.get(old, new)), taken))


def _slot_type(dtype: DType) -> str:
    return dtype.name if dtype.is_float else INT64.name
