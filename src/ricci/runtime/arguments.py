"""Matches a call's arguments to an op's parameters, and makes them safe for kernels."""

import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ricci.errors import ArgumentError, ArgumentTypeError
from ricci.ir.dtypes import INT64, DType
from ricci.notation.script import Parameter, Script
from ricci.notation.source import nearest
from ricci.runtime.arrays import HOST, NUMPY, Layout, Library, Place, adopt, is_array, library_of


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
    if isinstance(value, np.generic | np.ndarray) and value.ndim == 0:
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


class Arguments:
    """One call's arguments. Where a kernel cannot use an array as it is, it gets a copy."""

    def __init__(self, script: Script, given: Sequence[Any]) -> None:
        self.names = list(script.parameters)
        self.given = given
        self.values: list[Any] = []
        self.adopted: dict[int, Any] = {}  # by position: the caller's memory
        self.layouts: dict[int, Layout] = {}
        for position, (parameter, value) in enumerate(zip(script.parameters.values(), given)):
            if parameter.role == "tensor":
                self.adopted[position] = adopt(parameter.name, value)
                self.values.append(
                    library_of(self.adopted[position]).plain(parameter.name, self.adopted[position])
                )
                self.layouts[position] = library_of(self.values[-1]).layout(parameter.name, self.values[-1])
            else:
                self.values.append(as_number(parameter.name, value))
        self.written = [self.names.index(name) for name in sorted(script.written)]
        self.libraries = [library_of(self.values[position]) for position in self.layouts]
        self.library: Library = next((library for library in self.libraries if library is not NUMPY), NUMPY)
        self.place = self._common_place()

    def _common_place(self) -> Place:
        places = {layout.place: self.names[position] for position, layout in reversed(self.layouts.items())}
        if len(places) > 1:
            listed = " and ".join(f"`{name}` is on {place}" for place, name in reversed(places.items()))
            raise ArgumentError(f"the arguments are on different devices: {listed}. Move them to one.")
        return next(iter(places), HOST)

    def described(self, staged: bool) -> list[Any]:
        """A Layout for each array, and the numbers. Staged arrays reach the device row-major."""
        layouts = {
            p: Layout.dense(old.dtype, old.shape) if staged else old for p, old in self.layouts.items()
        }
        return [layouts.get(position, value) for position, value in enumerate(self.values)]

    def _overlapping(self, array: Any, layout: Layout) -> list[int]:
        span, found = layout.span(library_of(array).address(array)), []
        for position, other in self.layouts.items():
            other_span = other.span(library_of(self.values[position]).address(self.values[position]))
            if max(span.start, other_span.start) < min(span.stop, other_span.stop):
                found.append(position)
        return found

    def separate_written(self) -> None:
        """Copies whatever shares memory with an input that is written, so that reads see the old values."""
        for position in self.written:
            name, array, layout = self.names[position], self.adopted[position], self.layouts[position]
            library_of(array).check_writable(name, array)
            if layout.overlaps_itself:
                raise ArgumentError(
                    f"`{name}` is written, but some of its elements share memory. Pass a copy."
                )
            for other in self._overlapping(self.values[position], layout):
                if other != position:
                    library = library_of(self.values[other])
                    if other in self.written and library.address(self.values[other]) == library.address(
                        array
                    ):
                        raise ArgumentError(
                            f"`{name}` and `{self.names[other]}` are both written, but share memory"
                        )
                    self.values[other] = library.copy(self.values[other])
                    self.layouts[other] = library.layout(self.names[other], self.values[other])

    def publish_writes(self) -> None:
        for position in self.written:
            array, library = self.adopted[position], library_of(self.adopted[position])
            if library.address(self.values[position]) != library.address(array):
                library.assign(array, self.values[position])
            library.mark_changed(array)

    def takes_result(self, label: str, out: Any, dtype: DType, shape: tuple[int, ...]) -> bool:
        """Checks an `out=` array. Returns whether a kernel may write straight into it."""
        library = library_of(out)
        library.check_writable(label, out)
        plain = library.plain(label, out)
        layout = library.layout(label, plain)
        problem = f"`{label}` is {layout.dtype}{list(layout.shape)}, but the result is {dtype}{list(shape)}"
        if layout.dtype is not dtype:
            raise ArgumentTypeError(problem)
        if layout.shape != shape:
            raise ArgumentError(problem)
        if layout.place != self.place:
            raise ArgumentError(f"`{label}` is on {layout.place}, but the arguments are on {self.place}")
        if layout.overlaps_itself:
            raise ArgumentError(f"some elements of `{label}` share memory")
        usable = plain is out and library is self.library and layout.is_row_major and layout.aligned
        return usable and not self._overlapping(out, layout)
