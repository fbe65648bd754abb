"""Runs a tensor program as a model's back end does, in memory that is poisoned before each call."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ricci.compilation.executable import Executable
from ricci.ir.expr import Expr
from ricci.ir.interpreter import interpret
from ricci.ir.tensor import Program
from ricci.runtime.runner import Bound, shape_of
from ricci.targets.device import Accelerator, Device


def random_inputs(program: Program, sizes: Mapping[Expr, int], seed: int = 0) -> list[Any]:
    """Integers count upwards, as positions do."""
    random = np.random.default_rng(seed)
    return [
        (random.uniform(-0.3, 0.3, shape) if t.dtype.is_float else np.arange(*shape)).astype(t.dtype.numpy)
        for t in program.inputs
        for shape in [shape_of(t, sizes)]
    ]


def expected(program: Program, sizes: Mapping[Expr, int], inputs: list[Any]) -> list[Any]:
    return interpret(program, {**sizes, **{t: array.copy() for t, array in zip(program.inputs, inputs)}})


def bind(executable: Executable, device: Device, sizes: Mapping[Expr, int]) -> Bound:
    return Bound(executable, device, sizes, {t.name: place for place, t in enumerate(executable.inputs)})


def run(bound: Bound, inputs: list[Any]) -> list[Any]:
    device, executable = bound.device, bound.executable
    results = [np.full(shape, np.nan, t.dtype.numpy) for t, shape in zip(executable.results, bound.shapes)]
    arrays = [*inputs, *results, np.full(bound.arena_bytes + 1, 255, np.uint8), np.zeros(1, np.int32)]
    *handles, arena, fault = memory = [device.allocate(array.nbytes) for array in arrays]
    for handle, array in zip(memory, arrays):
        device.upload(handle, array)
    queue = device.default_queue if isinstance(device, Accelerator) else lambda: 2
    bound.launch(handles, arena, fault, inputs, queue)
    found = [np.empty_like(array) for array in arrays]
    for handle, array in zip(memory, found):
        device.download(array, handle)
        device.free(handle)
    if number := int(found[-1][0]):
        raise bound.fault(number)
    return [found[handle] for handle in executable.outputs]
