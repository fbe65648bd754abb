"""Carries arrays to an instance. What depends on their shapes is worked out once."""

import ctypes
import numbers
import operator
import struct
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import combinations
from typing import Any, TypeAlias

import numpy as np

from ricci.aot.loading.instance import (
    ALIGNMENT,
    CONTEXT,
    HIGHEST_RANK,
    MISALIGNED,
    TENSOR,
    Failure,
    Form,
    Instance,
)
from ricci.aot.manifest import Declared, family_of
from ricci.errors import AllocationError, ArgumentError, ArgumentTypeError, LimitError, UnsupportedError
from ricci.ir.dtypes import INT64, TENSOR_TYPES, UINT8
from ricci.runtime.arrays.layouts import HOST, Memory
from ricci.runtime.arrays.libraries import NUMPY, Library, Resident, adopt, library_of

# From the inputs to the outputs. It gives None, and runs nothing, for an array that starts at an odd place.
Call: TypeAlias = Callable[[Sequence[Any]], list[Any] | None]
_Run: TypeAlias = Callable[[Iterable[int]], bool]  # takes addresses, and says whether they were aligned
_NUMBERS = ("scalar", "size")


class Inputs:
    """One call's arguments. Where the library cannot use an array as it is, it gets a copy."""

    def __init__(self, declared: Sequence[Declared], given: Sequence[Any]) -> None:
        self.declared = declared
        self.adopted = [
            _number(d.name, x) if d.role in _NUMBERS else adopt(d.name, x, written=d.role == "updated")
            for d, x in zip(declared, given)
        ]
        self.values = [
            x if d.role in _NUMBERS else _usable(d.name, x) for d, x in zip(declared, self.adopted)
        ]
        self.libraries = {
            i: library_of(self.values[i]) for i, d in enumerate(declared) if d.role not in _NUMBERS
        }
        self.library: Library = next((x for x in self.libraries.values() if x is not NUMPY), NUMPY)
        # That of `ricci.asarray`, whose addresses only tell its arrays apart.
        self.own_library = next((x.library for x in self.values if isinstance(x, Resident)), None)
        self.updated = [i for i, d in enumerate(declared) if d.role == "updated"]
        places = {self._memory(i, self.values).layout.place: declared[i].name for i in self.libraries}
        if len(places) > 1:
            listed = " and ".join(f"`{name}` is on {place}" for place, name in places.items())
            raise ArgumentError(f"the arguments are on different devices: {listed}. Move them to one.")
        self.place = next(iter(places), HOST)
        self._separate_updated()

    def _memory(self, position: int, arrays: Sequence[Any]) -> Memory:
        library, array = self.libraries[position], arrays[position]
        return Memory(library.address(array), library.layout(self.declared[position].name, array))

    def _separate_updated(self) -> None:
        """Reads see the old values, as an op's do."""
        written = {self.declared[i].name: self._memory(i, self.adopted) for i in self.updated}
        for name, memory in written.items():
            if memory.layout.overlaps_itself:
                raise ArgumentError(
                    f"`{name}` is written, but some of its elements share memory. Pass a copy."
                )
        for a, b in combinations(written, 2):
            if written[a].shares_elements(written[b]):
                raise ArgumentError(f"`{a}` and `{b}` are both written, but share memory")
        for i in self.libraries.keys() - self.updated if written else ():
            if any(map(self._memory(i, self.values).is_near, written.values())):
                self.values[i] = self.libraries[i].copy(self.values[i])

    def form(self, position: int) -> Form:
        if position not in self.libraries:
            return Form("float64" if isinstance(self.values[position], float) else "int64", ())
        layout = self._memory(position, self.values).layout
        return Form(layout.dtype.name, layout.shape)

    def publish_writes(self) -> None:
        for i in self.updated:
            if self.values[i] is not self.adopted[i]:
                self.libraries[i].assign(self.adopted[i], self.values[i])
            self.libraries[i].mark_changed(self.adopted[i])


def _number(name: str, value: Any) -> int | float:
    if isinstance(value, np.generic | np.ndarray) and value.ndim == 0:
        value = value.item()
    if not isinstance(value, numbers.Real):
        raise ArgumentTypeError(f"`{name}` takes a number, not {type(value).__name__}")
    if not isinstance(value, numbers.Integral):
        return float(value)
    if not INT64.holds(int(value), int(value)):
        raise ArgumentTypeError(f"`{name}` does not fit int64. Pass it as a float.")
    return int(value)


def _usable(name: str, array: Any) -> Any:
    library = library_of(array)
    plain = library.plain(name, array)
    if (rank := len(plain.shape)) > HIGHEST_RANK:
        raise LimitError(f"`{name}` has rank {rank}, above the limit of {HIGHEST_RANK}")
    if isinstance(array, Resident):
        return array
    if library is not NUMPY and array.requires_grad and library.key(array) != library.key(array.detach()):
        raise UnsupportedError(
            f"`{name}` requires a gradient, but a package has no backward pass. Use `torch.no_grad()`."
        )
    is_usable = library.layout(name, plain).is_row_major and library.address(plain) % ALIGNMENT == 0
    return plain if is_usable else library.copy(plain)


def _cell(number: float) -> Any:
    return ctypes.c_double(number) if isinstance(number, float) else ctypes.c_int64(number)


def prepare(instance: Instance, arguments: Sequence[Declared], inputs: Inputs) -> Call:
    """For all inputs of these forms and sizes. Among the arguments, the outputs come last."""
    taken, library = range(len(inputs.values)), inputs.library
    cells = {i: _cell(inputs.values[i]) for i in taken if i not in inputs.libraries}
    tensors = [(ctypes.addressof(cells[i]) if i in cells else 0, inputs.form(i)) for i in taken]
    forms, arena_bytes = instance.measure(tensors + [(0, Form(x.type, ())) for x in arguments[len(taken) :]])
    allocators = [library.allocator(TENSOR_TYPES[f.type], f.shape, inputs.place) for f in forms[len(taken) :]]
    locators = [
        ctypes.addressof if i in cells else _locator(instance, inputs, inputs.libraries[i]) for i in taken
    ]
    locators += [_locator(instance, inputs, library)] * len(allocators)
    run = _runner(instance, forms, inputs, arena_bytes)
    if family_of(instance.target) != "cpu" and inputs.place == HOST:
        moves = {
            i: (x.role, form.size_in_bytes)
            for i, (x, form) in enumerate(zip(arguments, forms))
            if i not in cells
        }
        run = partial(_staged, instance, moves, run)

    def call(values: Sequence[Any]) -> list[Any] | None:
        try:
            results = list(map(operator.call, allocators))
        except (MemoryError, RuntimeError, ValueError) as error:
            raise AllocationError(f"cannot allocate the results: {error}") from None
        operands = [*values, *results]
        for i in cells:
            operands[i] = _cell(operands[i])
        return results if run(map(operator.call, locators, operands)) else None

    return call


def _locator(instance: Instance, inputs: Inputs, library: Library) -> Callable[[Any], int]:
    if library is not inputs.own_library:
        return library.address
    if inputs.place == HOST:
        return library.handle
    return lambda array: instance.address_of(library.handle(array))


def _runner(instance: Instance, forms: Sequence[Form], inputs: Inputs, arena_bytes: int) -> _Run:
    """On a GPU the stream and the arena are PyTorch's, so that a call can be captured in a graph."""
    function, count, library, place = instance.functions["call"], len(forms), inputs.library, inputs.place
    template: list[Any] = [part for form in forms for part in (0, form.packed())]
    pack, stream = struct.Struct("=" + TENSOR * count).pack, place != HOST and library.queue(place)
    has_pool = stream and library is not inputs.own_library
    allocate = has_pool and arena_bytes and library.allocator(UINT8, (arena_bytes,), place)

    def run(addresses: Iterable[int]) -> bool:
        fields, context = template.copy(), None
        fields[::2] = addresses
        if stream:
            arena, current = allocate() if allocate else None, stream()
            context = CONTEXT.pack(0 if arena is None else library.address(arena), arena_bytes, current)
            instance.stream = current
        status = function(instance.handle, pack(*fields), count, context, failure := Failure())
        if status and status != MISALIGNED:
            raise instance.exception(status, failure)
        return not status

    return run


def _staged(instance: Instance, moves: dict[int, tuple[str, int]], run: _Run, given: Iterable[int]) -> bool:
    """Host arrays are copied to the GPU and back. `moves` has each one's role and bytes."""
    addresses = (hosts := list(given)).copy()
    with instance.waiting, ExitStack() as memories:
        instance.do("wait", instance.stream)
        for i, (role, size) in moves.items():
            addresses[i] = instance.allocate(size)
            memories.callback(instance.release, addresses[i])
            if role != "output":
                instance.do("upload", addresses[i], hosts[i], size, None)
        has_run = run(addresses)
        instance.do("wait", None)
        for i, (role, size) in moves.items():
            if role != "input":
                instance.do("download", hosts[i], addresses[i], size, None)
    return has_run
