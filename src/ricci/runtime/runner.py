"""Interprets an executable. Its expressions are evaluated once for each set of sizes, not at each call."""

import ctypes
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property
from operator import itemgetter
from typing import Any, TypeAlias

from ricci.compilation.executable import Executable, Launch
from ricci.errors import AllocationError, Error, first_line
from ricci.ir.dtypes import FLOAT32
from ricci.ir.expr import Expr
from ricci.ir.interpreter import value_of, values_of
from ricci.ir.kernel import View
from ricci.ir.tensor import Tensor
from ricci.runtime.arrays.layouts import Place
from ricci.runtime.arrays.libraries import Library
from ricci.runtime.outline import outline_of
from ricci.targets.device import FEWEST_CHAINED, BoundView, Chain, Device, Entry, Handle, Launcher
from ricci.targets.shifts import unshifted

Sizes: TypeAlias = Mapping[Any, int]  # by symbol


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
        self.scalars = [(positions[scalar.attr.name], scalar_converter(scalar)) for scalar in outline.scalars]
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
        return AllocationError(f"cannot allocate {needs}: {first_line(cause)}")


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


def scalar_converter(scalar: Expr) -> Callable[[Any], float]:
    if scalar.dtype is FLOAT32:
        return lambda number: ctypes.c_float(number).value  # rounds to infinity where `struct` would refuse
    return float if scalar.dtype.is_float else int
