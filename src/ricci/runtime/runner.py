"""Interprets an executable. Its expressions are evaluated once for each set of sizes, not at each call."""

import copy
import ctypes
import itertools
import threading
import time
import weakref
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from operator import itemgetter
from typing import Any, ClassVar, TypeAlias

import numpy as np

from ricci import forks
from ricci.errors import AllocationError, Error
from ricci.ir.dtypes import FLOAT32, UINT8
from ricci.ir.expr import Expr, find
from ricci.ir.interpreter import interpret, value_of, values_of
from ricci.ir.kernel import View
from ricci.ir.prims import Prim
from ricci.ir.tensor import Fault, Program, Tensor
from ricci.runtime.arrays import Library, Place, library_of
from ricci.runtime.executable import Executable, Launch
from ricci.runtime.outline import outline_of, picker
from ricci.targets.device import (
    FEWEST_CHAINED,
    Accelerator,
    BoundView,
    Chain,
    CopiedWord,
    Device,
    Entry,
    Handle,
    Launcher,
)
from ricci.targets.shifts import unshifted

Sizes: TypeAlias = Mapping[Any, int]  # by symbol
# Takes the arguments, and the arrays for new results or None. Gives the outputs.
Call: TypeAlias = Callable[[Sequence[Any], list[Any] | None], Any]


def shape_of(tensor: Tensor, sizes: Sizes) -> tuple[int, ...]:
    return tuple(value_of(size, sizes) for size in tensor.shape)


@dataclass(frozen=True)
class Span:
    """One launch, between two marks on its queue."""

    launch: Launch
    device: Device
    sizes: Sizes
    start: Any
    stop: Any
    issued: float  # on the host's clock
    thread: int

    @cached_property
    def seconds(self) -> float:
        """Waits for the kernel."""
        return self.device.seconds_between(self.start, self.stop)


recorders: list[Callable[[Span], None]] = []  # the open profiles
_WORDS_BETWEEN_SWEEPS = 256


class FaultWord:
    """Where the kernels of one executable report a fault while the host runs on."""

    every: ClassVar[list["FaultWord"]] = []  # twins, since a fault must outlive its op until it is seen
    _made = itertools.count(1)

    def __init__(self, device: Accelerator, faults: Sequence[Fault]) -> None:
        self.handle, self._word = device.mapped_word()
        self._faults, self._original = faults, weakref.ref(self)
        self.every.append(copy.copy(self))
        for twin in list(self.every) if next(self._made) % _WORDS_BETWEEN_SWEEPS == 0 else ():
            # Reading such a word waits for its kernels. A mapped one may yet be written, by a captured graph.
            if isinstance(twin._word, CopiedWord) and not (twin._original() or twin._word.value):
                with suppress(ValueError):  # another thread was quicker
                    self.every.remove(twin)

    def check(self) -> None:
        if number := self._word.value:
            self._word.value = 0
            # The call that failed is gone, so variable sizes are shown by name.
            raise self._faults[number - 1].exception(str)

    @staticmethod
    def forget_all() -> None:
        """A forked child cannot read them, though it may call their ops on the host."""
        while FaultWord.every:
            if word := FaultWord.every.pop()._original():
                word._word = ctypes.c_int32()


forks.in_child(FaultWord.forget_all)


class Bound:
    """An executable with its sizes known and its kernels loaded."""

    def __init__(
        self, executable: Executable, device: Device, sizes: Sizes, positions: Mapping[str, int]
    ) -> None:
        self.executable, self.device, self._known = executable, device, sizes
        outline = outline_of(executable)
        value = values_of(outline.exprs, sizes).__getitem__
        self.inputs = [positions[tensor.name] for tensor in executable.inputs]
        self.shapes = [tuple(map(value, result.shape)) for result in executable.results]
        self.arena_bytes: int = value(executable.arena_bytes)
        self.scalars = [(positions[scalar.attr.name], _converter(scalar)) for scalar in outline.scalars]
        self.sizes = [sizes[size] for size in outline.sizes]
        offsets = [value(region.offset) for region in executable.regions]
        self.regions = list(zip(outline.wiring.hosts, offsets, [value(r.size) for r in executable.regions]))
        kernels = [(_entry(launch, value), value(launch.blocks)) for launch in outline.kernels]
        if len(absent := {entry.source: entry for entry, _ in kernels if not device.has_loaded(entry)}) > 1:
            with ThreadPoolExecutor() as compilers:
                list(compilers.map(device.load, absent.values()))
        launchers = [_launcher(device, entry, blocks) if blocks > 0 else None for entry, blocks in kernels]
        self.launches = [
            (start, pick, launch)
            for (kernel, _), pick, launch in zip(outline.wiring.steps, outline.pickers, executable.launches)
            if (start := launchers[kernel])
        ]
        is_long = len(self.launches) >= FEWEST_CHAINED
        self._chain = device.chain_launcher(Chain(outline.wiring, kernels, offsets)) if is_long else None

    def launch(
        self,
        handles: Sequence[Handle],
        arena: Handle,
        fault: Handle,
        arguments: Sequence[Any],
        queue: Any,
        recorders: Sequence[Callable[[Span], None]] = recorders,
    ) -> None:
        """`handles` are those of the inputs and the results. `arguments` has the scalars."""
        values = [*handles, arena or 0, fault or 0]
        if self.scalars:
            values += [convert(arguments[position]) for position, convert in self.scalars]
        values += self.sizes
        if self._chain and not recorders and self._chain(values, queue):
            return
        if self.regions:
            values += [self.device.part(values[host], offset, size) for host, offset, size in self.regions]
        if recorders and not self.device.is_capturing(queue):
            self._launch_marked(values, queue, recorders)
            return
        for start, pick, _ in self.launches:
            start(pick(values), queue)

    def _launch_marked(
        self, values: list[Any], queue: Any, recorders: Sequence[Callable[[Span], None]]
    ) -> None:
        for start, pick, launch in self.launches:
            arguments, issued, before = pick(values), time.perf_counter(), self.device.mark(queue)
            start(arguments, queue)
            span = Span(
                launch,
                self.device,
                self._known,
                before,
                self.device.mark(queue),
                issued,
                threading.get_native_id(),
            )
            for record in recorders:
                record(span)

    def allocators(self, library: Library, place: Place) -> list[Callable[[], Any]]:
        return [
            library.allocator(t.dtype, shape, place) for t, shape in zip(self.executable.results, self.shapes)
        ]

    def outputs(self) -> Callable[[list[Any]], Any]:
        """Picks them from the inputs and results: one bare, several as a tuple."""
        return itemgetter(*self.executable.outputs)

    def fault(self, number: int) -> Error:
        return self.executable.faults[number - 1].exception(lambda size: value_of(size, self._known))

    def out_of_memory(self, cause: Exception) -> AllocationError:
        results = [
            f"`{t.name}`, {t.dtype}{list(shape)}" for t, shape in zip(self.executable.results, self.shapes)
        ]
        needs = " and ".join(
            results + [f"{self.arena_bytes:,} bytes of intermediates"] * bool(self.arena_bytes)
        )
        return AllocationError(f"cannot allocate {needs}: {_first_line(cause)}")


def _entry(launch: Launch, value: Callable[[Expr], int]) -> Entry:
    def bind(buffer: int, view: View) -> BoundView:
        start, *strides = (value(step) * view.dtype.size for step in (view.start, *view.strides))
        extents = tuple(map(value, view.extents))
        return BoundView(buffer, view.dtype, start, extents, tuple(strides), view.box)

    return replace(launch.entry, views=tuple(bind(*view) for view in launch.views))


def _launcher(device: Device, entry: Entry, blocks: int) -> Launcher:
    if entry.foreign:
        return entry.foreign.launcher(device)
    start, count = _shifting(device.launcher(entry, blocks), entry), entry.buffers
    if not entry.host_numbers:
        return start
    convert = entry.host_numbers.converter()
    return lambda arguments, queue: start([*arguments[:count], *convert(arguments[count:])], queue)


def _shifting(start: Launcher, entry: Entry) -> Launcher:
    if not entry.shifts:
        return start
    return lambda arguments, queue: start(unshifted(arguments, entry.shifts), queue)


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0][:300] or type(error).__name__


def _address(array: Any) -> Handle:
    return library_of(array).handle(array)


def _converter(scalar: Expr) -> Callable[[Any], float]:
    if scalar.dtype is FLOAT32:
        return lambda number: ctypes.c_float(number).value  # rounds to infinity where `struct` would refuse
    return float if scalar.dtype.is_float else int


def direct_call(
    bound: Bound, libraries: Sequence[Library], library: Library, place: Place, word: FaultWord | None
) -> Call:
    """For arrays that are in the device's memory already. `libraries` has one for each input."""
    allocators, queue, outputs = bound.allocators(library, place), library.queue(place), bound.outputs()
    allocate_arena = library.allocator(UINT8, (bound.arena_bytes,), place) if bound.regions else None
    faults, launch, tensors = bound.executable.faults, bound.launch, picker(bound.inputs)
    address = library.handle if all(other is library for other in libraries) else _address

    if len(allocators) == 1 and not (faults or allocate_arena or bound.executable.written):
        return _single_result_call(bound, tensors, allocators[0], address, queue)

    def call(arguments: Sequence[Any], results: list[Any] | None) -> Any:
        try:
            arrays = [*tensors(arguments), *(results or [allocate() for allocate in allocators])]
            arena = allocate_arena and allocate_arena()
        except (MemoryError, RuntimeError, ValueError) as error:
            raise bound.out_of_memory(error) from None
        arena_address = 0 if arena is None else address(arena)
        if faults and word is None:
            fault = ctypes.c_int32()
            launch(list(map(address, arrays)), arena_address, ctypes.addressof(fault), arguments, queue())
            if fault.value:
                raise bound.fault(fault.value)
        else:
            launch(list(map(address, arrays)), arena_address, word and word.handle, arguments, queue())
        return outputs(arrays)

    return call


def _single_result_call(
    bound: Bound,
    tensors: Callable[[Sequence[Any]], Sequence[Any]],
    allocate: Callable[[], Any],
    address: Callable[[Any], Handle],
    queue: Callable[[], Any],
) -> Call:
    """The usual case, with nothing to skip: on small tensors the interpreter's own steps are the cost."""
    launch = bound.launch

    def call(arguments: Sequence[Any], results: list[Any] | None) -> Any:
        try:
            result = results[0] if results else allocate()
        except (MemoryError, RuntimeError, ValueError) as error:
            raise bound.out_of_memory(error) from None
        launch([*map(address, tensors(arguments)), address(result)], 0, 0, arguments, queue())
        return result

    return call


def entering(device: Device, call: Call) -> Call:
    def entered_call(arguments: Sequence[Any], results: list[Any] | None) -> Any:
        with device.entered():
            return call(arguments, results)

    return entered_call


def announcing(announce: Callable[[], None], call: Call) -> Call:
    def announced_call(arguments: Sequence[Any], results: list[Any] | None) -> Any:
        announce()
        return call(arguments, results)

    return announced_call


def staged_call(bound: Bound, device: Accelerator, library: Library, place: Place) -> Call:
    """For host arrays, which are copied to the device, row-major, and back."""
    allocators, executable, outputs = bound.allocators(library, place), bound.executable, bound.outputs()

    def call(arguments: Sequence[Any], results: list[Any] | None) -> Any:
        try:
            results = results or [make() for make in allocators]
        except (MemoryError, RuntimeError, ValueError) as error:
            raise bound.out_of_memory(error) from None
        arrays = [*(arguments[position] for position in bound.inputs), *results]
        views = [library_of(array).as_numpy(array) for array in arrays]
        fault = np.zeros(1, np.int32)
        with device.entered(), ExitStack() as cleanup:

            def allocate(size: int, content: Any = None) -> Handle:
                memory = device.allocate(size)
                cleanup.callback(device.free, memory)
                if size and content is not None:
                    device.upload(memory, np.ascontiguousarray(content))
                return memory

            handles = [allocate(v.nbytes, v if i < len(bound.inputs) else None) for i, v in enumerate(views)]
            word = allocate(fault.nbytes, fault)
            bound.launch(handles, allocate(bound.arena_bytes), word, arguments, device.default_queue)
            device.download(fault, word)
            if fault[0]:
                raise bound.fault(int(fault[0]))
            for handle in {*executable.outputs, *executable.written}:
                if (view := views[handle]).size:
                    dense = view if view.flags.c_contiguous else np.empty(view.shape, view.dtype)
                    device.download(dense, handles[handle])
                    if dense is not view:
                        view[...] = dense
        return outputs(arrays)

    return call


def interpreted_call(
    program: Program, sizes: Sizes, positions: Mapping[str, int], library: Library, place: Place
) -> Call:
    scalars = find((expr for statement in program.statements for expr in statement.exprs), Prim.SCALAR)
    new = [output for output in program.outputs if output.storage not in program.inputs]

    def call(arguments: Sequence[Any], results: list[Any] | None) -> Any:
        arrays = {tensor: arguments[positions[tensor.name]] for tensor in program.inputs}
        bindings: dict[Any, Any] = {
            tensor: library_of(array).as_numpy(array) for tensor, array in arrays.items()
        }
        bindings |= {s: _converter(s)(arguments[positions[s.attr.name]]) for s in scalars} | dict(sizes)
        try:
            results = results or [library.allocator(t.dtype, shape_of(t, sizes), place)() for t in new]
        except (MemoryError, RuntimeError, ValueError) as error:
            raise AllocationError(f"cannot allocate `{new[0].name}`: {_first_line(error)}") from None
        try:
            computed = dict(zip(program.outputs, interpret(program, bindings)))
        except MemoryError as error:
            raise AllocationError(f"cannot allocate an intermediate: {_first_line(error)}") from None
        for tensor, result in zip(new, results):
            library_of(result).as_numpy(result)[...] = computed[tensor]
            arrays[tensor.storage] = result
        return itemgetter(*(output.storage for output in program.outputs))(arrays)

    return call
