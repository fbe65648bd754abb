"""Matches a call's arguments to an op's parameters, and makes them safe for kernels."""

import numbers
from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import Any

import numpy as np

from ricci.errors import ArgumentError, ArgumentTypeError
from ricci.ir.dtypes import INT64
from ricci.notation.script import Parameter, Script
from ricci.notation.source import nearest
from ricci.runtime.arrays.layouts import HOST, Layout, Memory, Place
from ricci.runtime.arrays.libraries import NUMPY, Library, Resident, adopt, is_array, library_of


def in_order(script: Script, positional: Sequence[Any], by_name: Mapping[str, Any]) -> tuple[Any, ...]:
    names = list(script.parameters)
    takes = f"The op takes ({', '.join(names)})."
    if len(positional) > len(names):
        raise ArgumentTypeError(f"{len(positional)} arguments are too many. {takes}")
    for name in by_name:
        if name not in names:
            raise ArgumentTypeError(f"there is no argument `{name}`. {nearest(name, names, takes)}")
        if name in names[: len(positional)]:
            raise ArgumentTypeError(f"`{name}` is given twice. {takes}")
    for name in names[len(positional) :]:
        if name not in by_name:
            raise missing(script, script.parameters[name], nearest(name, script.defined, f"Pass it. {takes}"))
    return (*positional, *(by_name[name] for name in names[len(positional) :]))


def missing(script: Script, parameter: Parameter, cure: str) -> Exception:
    problem = f"nothing defines the {parameter.role} `{parameter.name}`: no argument is given for it"
    if parameter.first_use is None:
        return ArgumentTypeError(f"{problem}. {cure}")
    return script.source.error(parameter.first_use, problem, cure, ArgumentTypeError)


def as_number(name: str, value: Any) -> int | float:
    if isinstance(value, np.generic | np.ndarray) and value.ndim == 0 and value.dtype.kind not in "mM":
        value = value.item()
    if not isinstance(value, numbers.Real):
        cure = f" To pass an array, index it: `{name}[]` or `{name}[N]`." * is_array(value)
        raise ArgumentTypeError(
            f"`{name}` is written bare, so it takes a number, not {type(value).__name__}.{cure}"
        )
    if not isinstance(value, numbers.Integral):
        return float(value)
    if not INT64.holds(int(value), int(value)):
        raise ArgumentTypeError(f"`{name}` does not fit int64. Pass it as a float.")
    return value if isinstance(value, bool) else int(value)


def check_apart(written: Mapping[str, Memory]) -> None:
    for a, b in combinations(written, 2):
        if written[a].shares_elements(written[b]):
            raise ArgumentError(f"`{a}` and `{b}` are both written, but share memory")


class Arguments:
    """One call's arguments. Where a kernel cannot use an array as it is, it gets a copy."""

    def __init__(self, script: Script, given: Sequence[Any]) -> None:
        self.names = list(script.parameters)
        self.given = given
        self.values: list[Any] = []
        self.adopted: dict[int, Any] = {}  # by position: the caller's memory
        self.layouts: dict[int, Layout] = {}
        for position, (parameter, value) in enumerate(zip(script.parameters.values(), given)):
            name = parameter.name
            if parameter.role == "tensor":
                self.adopted[position] = array = adopt(name, value, written=name in script.written)
                self.values.append(plain := library_of(array).plain(name, array))
                self.layouts[position] = library_of(plain).layout(name, plain)
            else:
                self.values.append(as_number(name, value))
        self.written = [self.names.index(name) for name in sorted(script.written)]
        self.libraries = [library_of(self.values[position]) for position in self.layouts]
        self.library: Library = next((library for library in self.libraries if library is not NUMPY), NUMPY)
        self.place = self._common_place()

    def _common_place(self) -> Place:
        places = {layout.place: self.names[position] for position, layout in reversed(self.layouts.items())}
        if len(places) > 1:
            listed = " and ".join(f"`{name}` is on {place}" for place, name in reversed(places.items()))
            raise ArgumentError(f"the arguments are on different devices: {listed}. Move them to one.")
        is_resident = {self.names[p]: isinstance(self.values[p], Resident) for p in self.layouts}
        if any(is_resident.values()) and (
            others := [name for name, holds in is_resident.items() if not holds]
        ):
            raise ArgumentTypeError(f"some arguments come from `ricci.asarray`, so `{others[0]}` must too")
        return next(iter(places), HOST)

    def described(self, staged: bool) -> list[Any]:
        """A Layout for each array, and the numbers. Staged arrays reach the device row-major."""
        layouts = {
            p: Layout.dense(old.dtype, old.shape) if staged else old for p, old in self.layouts.items()
        }
        return [layouts.get(position, value) for position, value in enumerate(self.values)]

    @property
    def need_nothing(self) -> bool:
        """Whether arguments like these can go straight to the kernels."""
        return all(value is given for value, given in zip(self.values, self.given))

    def _memory(self, position: int) -> Memory:
        value = self.values[position]
        return Memory(library_of(value).address(value), self.layouts[position])

    def near(self, memory: Memory) -> list[int]:
        """The positions of the arrays that may share some of this memory."""
        return [position for position in self.layouts if self._memory(position).is_near(memory)]

    def separate_written(self) -> None:
        """Copies whatever shares memory with an input that is written, so that reads see the old values."""
        check_apart({self.names[position]: self._memory(position) for position in self.written})
        for position in self.written:
            if self.layouts[position].overlaps_itself:
                name = self.names[position]
                raise ArgumentError(
                    f"`{name}` is written, but some of its elements share memory. Pass a copy."
                )
        for position in self.written:
            for other in set(self.near(self._memory(position))) - {position}:
                library = library_of(self.values[other])
                self.values[other] = library.copy(self.values[other])
                self.layouts[other] = library.layout(self.names[other], self.values[other])

    def publish_writes(self) -> None:
        for position in self.written:
            array, library = self.adopted[position], library_of(self.adopted[position])
            if library.address(self.values[position]) != library.address(array):
                library.assign(array, self.values[position])
            library.mark_changed(array)
