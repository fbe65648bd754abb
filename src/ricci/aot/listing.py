"""A routine as one list of launches, in which each argument is a word of the call plus an offset."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from ricci.aot.routine import Routine, Step
from ricci.compilation.executable import Launch
from ricci.errors import InternalError
from ricci.ir import ops
from ricci.ir.dtypes import FLOAT32, FLOAT64, INT64, DType
from ricci.ir.expr import Expr
from ricci.ir.prims import Prim
from ricci.ir.tensor import Fault
from ricci.memory import arena
from ricci.memory.arena import Lifetime

_FAULT_WORD_BYTES = 4
FAULT_SITE_BYTES = 512  # as in `c/package.h` and in `launches.json`


class Argument(NamedTuple):
    word: int | Literal["zero", "arena", "faults"]  # a number is a parameter's: arguments, then what is held
    offset: Expr = ops.ZERO
    narrowed_from: DType | None = None  # the type of a number's word, where the kernel takes a float32
    size: Expr = ops.ZERO  # of an array, in bytes


class Listed(NamedTuple):
    launch: Launch
    arguments: tuple[Argument, ...]


class Listing:
    """Each step numbers its faults from 1, so each that has any gets a word of its own: a site."""

    def __init__(self, routine: Routine, first_fault_site: int = 0) -> None:
        self._parameters = {p.name: (number, p) for number, p in enumerate(routine.arguments + routine.held)}
        if len(self._parameters) < len(routine.parameters):
            raise InternalError("two of a routine's parameters have one name")
        self._offsets, self.arena_bytes = self._plan_arena(routine.steps)
        self.fault_sites: list[tuple[Fault, ...]] = []
        self.listed: list[Listed] = []
        for number, step in enumerate(routine.steps):
            self._check_writes(step)
            site = FAULT_SITE_BYTES * (first_fault_site + len(self.fault_sites))
            fault = Argument("faults", ops.const(site), size=ops.const(_FAULT_WORD_BYTES))
            self.listed += self._launches(step, self._offsets.get(number, ops.ZERO), fault)
            self.fault_sites += [step.executable.faults] * bool(step.executable.faults)

    @property
    def launches(self) -> list[Launch]:
        return [listed.launch for listed in self.listed]

    @property
    def shared_bytes(self) -> int:
        """The most that one kernel needs."""
        return max((launch.entry.shared_bytes for launch in self.launches), default=0)

    def _plan_arena(self, steps: tuple[Step, ...]) -> tuple[dict[int | str, Expr], Expr]:
        """Places each step's own arena, by its number, and each tensor that is no parameter, by its name."""
        lives: dict[int | str, Lifetime] = {}
        for number, step in enumerate(steps):
            executable = step.executable
            if executable.arena_bytes is not ops.ZERO:
                lives[number] = Lifetime(executable.arena_bytes, number, number)
            for name, tensor in zip(step.tensors, executable.inputs + executable.results, strict=True):
                if name in lives:
                    lives[name] = Lifetime(lives[name].size, lives[name].first, number)
                elif name not in self._parameters:
                    if tensor in executable.inputs:
                        raise InternalError(f"a step reads `{name}`, which nothing has made")
                    lives[name] = Lifetime(tensor.count * tensor.dtype.size, number, number)
        if len(lives) <= 1:
            return dict.fromkeys(lives, ops.ZERO), sum((life.size for life in lives.values()), ops.ZERO)
        places, size = arena.plan(list(lives.values()))
        return {key: place.offset for key, place in zip(lives, places)}, size

    def _check_writes(self, step: Step) -> None:
        executable = step.executable
        hosts = (region.host for region in executable.regions if region.host is not None)
        for handle in {*executable.written, *hosts, *range(len(executable.inputs), len(step.tensors))}:
            if (found := self._parameters.get(step.tensors[handle])) and found[1].role == "input":
                raise InternalError(f"a step writes the input `{found[1].name}`")

    def _launches(self, step: Step, own_arena: Expr, fault: Argument) -> Iterator[Listed]:
        tensors = step.executable.inputs + step.executable.results
        handles = [
            self._place_of(name)._replace(size=tensor.count * tensor.dtype.size)
            for name, tensor in zip(step.tensors, tensors)
        ]
        for region in step.executable.regions:
            host = Argument("arena", own_arena) if region.host is None else handles[region.host]
            handles.append(Argument(host.word, host.offset + region.offset, size=region.size))
        handles.append(fault)
        for launch in step.executable.launches:
            numbers = (self._number(number, step) for number in launch.numbers)
            yield Listed(launch, (*(handles[handle] for handle in launch.buffers), *numbers))

    def _place_of(self, name: str) -> Argument:
        if name in self._parameters:
            return Argument(self._parameters[name][0])
        return Argument("arena", self._offsets[name])

    def _number(self, symbol: Expr, step: Step) -> Argument:
        if symbol.op is Prim.SIZE:
            return Argument("zero", symbol)
        number, parameter = self._parameters[step.scalars.get(symbol.attr.name, symbol.attr.name)]
        word_type = FLOAT64 if parameter.dtype.is_float else INT64
        if symbol.dtype is FLOAT32:
            return Argument(number, narrowed_from=word_type)
        if symbol.dtype.is_float != word_type.is_float:
            raise InternalError(f"`{parameter.name}` is {parameter.dtype}, but a kernel takes {symbol.dtype}")
        return Argument(number)
