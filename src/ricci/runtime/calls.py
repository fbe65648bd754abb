"""How an op's call reaches its kernels: directly, through copies to a device, or by the interpreter."""

import ctypes
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from operator import itemgetter
from typing import Any, TypeAlias

import numpy as np

from ricci.errors import AllocationError, first_line
from ricci.ir.dtypes import UINT8
from ricci.ir.expr import find
from ricci.ir.interpreter import interpret
from ricci.ir.prims import Prim
from ricci.ir.tensor import Program
from ricci.runtime.arrays.layouts import Place
from ricci.runtime.arrays.libraries import Library, library_of
from ricci.runtime.fault_words import FaultWord
from ricci.runtime.outline import picker
from ricci.runtime.runner import Bound, Sizes, scalar_converter, shape_of
from ricci.targets.device import Accelerator, Device, Handle

# Takes the arguments, and the arrays for new results or None. Gives the outputs.
Call: TypeAlias = Callable[[Sequence[Any], list[Any] | None], Any]


def _address(array: Any) -> Handle:
    return library_of(array).handle(array)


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
        bindings |= {s: scalar_converter(s)(arguments[positions[s.attr.name]]) for s in scalars} | dict(sizes)
        try:
            results = results or [library.allocator(t.dtype, shape_of(t, sizes), place)() for t in new]
        except (MemoryError, RuntimeError, ValueError) as error:
            raise AllocationError(f"cannot allocate `{new[0].name}`: {first_line(error)}") from None
        try:
            computed = dict(zip(program.outputs, interpret(program, bindings)))
        except MemoryError as error:
            raise AllocationError(f"cannot allocate an intermediate: {first_line(error)}") from None
        for tensor, result in zip(new, results):
            library_of(result).as_numpy(result)[...] = computed[tensor]
            arrays[tensor.storage] = result
        return itemgetter(*(output.storage for output in program.outputs))(arrays)

    return call
