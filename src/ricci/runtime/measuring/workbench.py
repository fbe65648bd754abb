"""Runs executables on scratch tensors in a device's memory, to check and to time them."""

import statistics
import time
import zlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from functools import cache
from typing import Any, Self

import numpy as np

from ricci.compilation.executable import Executable
from ricci.compilation.pipeline import compile_program
from ricci.host import host_threads
from ricci.ir.dtypes import SIGNED, DType
from ricci.ir.interpreter import value_of
from ricci.ir.tensor import BOUNDARY, Tensor
from ricci.runtime.arrays.layouts import Layout, Memory
from ricci.runtime.measuring import generation
from ricci.runtime.problem import Problem
from ricci.runtime.runner import Bound, Span, shape_of
from ricci.targets.device import Accelerator, Device, Handle

_POOL = 1 << 20  # random elements, from which large inputs are cut
# Room for sums in another order, and for a narrow result that rounds the other way.
TOLERANCES = {"float64": 1e-10, "float32": 1e-4, "float16": 4e-3, "bfloat16": 3e-2}
_FILL = "y[N] =. byte"
_HAS_NAN = "found[] |=! isnan(a[N])"
_DIFFER_EXACTLY = "differ[] |=! a[N] != b[N]"
_DIFFER = """
    typical[]: float32 +=! (abs(b[N]) / N.val()).when(abs(b[N]) < inf)
    close[N] = abs(a[N] - b[N]) <= tolerance * (abs(b[N]) + typical[])
    differ[] |=! ~((a[N] == b[N]) | (isnan(a[N]) & isnan(b[N])) | (close[N] & ~isinf(b[N])))
"""


class Workbench:
    def __init__(self, device: Device, problem: Problem, threads: int | None = None) -> None:
        self.device, self.problem = device, problem
        count = threads or host_threads()
        self.queue = device.default_queue if isinstance(device, Accelerator) else lambda: count
        self._cleanup = ExitStack()
        self._helper = cache(self._make_helper)
        self._fractions = False  # whether floats are drawn between 0 and 1, and not around 0
        self._rounding = 0.0  # of weights for matrix units, which differs with the size of a block

    def __enter__(self) -> Self:
        program = self.problem.program
        try:
            self._allowed = generation.allowed_values(program, self.problem.sizes)
            self._changed = list({tensor.storage for tensor in program.kept})
            self._memory = {t: self._allocate(len(self._span(t))) for t in {*program.inputs, *self._changed}}
            self._expected: dict[Tensor, Handle] = {}
            self._word, self._flag = self._allocate(4), self._allocate(4)
            self._flush = self._allocate(self.device.flush_bytes)
            self._arenas = {0: self._word}
            for tensor in program.inputs:
                self._draw(tensor, self._memory[tensor])
        except BaseException:
            self._cleanup.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def _allocate(self, size: int) -> Handle:
        memory = self.device.allocate(size)
        self._cleanup.callback(self.device.free, memory)
        return memory

    def _span(self, tensor: Tensor) -> range:
        """Its bytes, counted from its first element. A misaligned tensor stays misaligned."""
        sizes = self.problem.sizes
        strides = tuple(value_of(stride, sizes) for stride in tensor.strides)
        span = Memory(0, Layout(tensor.dtype, shape_of(tensor, sizes), strides)).span
        below = -(span.start // BOUNDARY) * BOUNDARY + (0 if tensor.aligned else tensor.dtype.size)
        return range(-below, span.stop)

    def _at(self, memory: Handle, offset: int, size: int) -> Handle:
        return self.device.part(memory, offset, size) if offset else memory

    def _draw(self, tensor: Tensor, memory: Handle) -> None:
        """The same values each time."""
        random = np.random.default_rng(zlib.crc32(tensor.name.encode()))
        size, allowed = tensor.dtype.size, self._allowed.get(tensor.name)
        if self._fractions and tensor.dtype.is_float and not allowed:
            allowed = generation.Allowed(0, 1)
        count = len(self._span(tensor)) // size
        length = count if count <= _POOL or (allowed and (allowed.distinct or allowed.rises)) else _POOL
        pool = generation.draw(random, tensor.dtype, (length if length == count else 2 * length,), allowed)
        for first in range(0, count, length or 1):
            start = random.integers(len(pool) - length + 1)
            piece = pool[start : start + min(length, count - first)]
            self.device.upload(self._at(memory, first * size, piece.nbytes), piece)

    def _make_helper(self, text: str, *inputs: str) -> Bound:
        problem = Problem.declared(text, inputs)
        return self._bind(compile_program(problem.program, self.device.target), problem)

    def _bind(self, executable: Executable, problem: Problem) -> Bound:
        names = [*problem.scalars, *(tensor.name for tensor in executable.inputs)]
        return Bound(
            executable, self.device, problem.sizes, {name: place for place, name in enumerate(names)}
        )

    def load(self, executable: Executable) -> Bound:
        return self._bind(executable, self.problem)

    def _launch(
        self, bound: Bound, handles: list[Handle], scalars: list[Any], *recorders: Callable[[Span], None]
    ) -> None:
        if bound.arena_bytes > max(self._arenas):
            self._arenas[bound.arena_bytes] = self._allocate(bound.arena_bytes)
        bound.launch(handles, self._arenas[max(self._arenas)], self._word, scalars, self.queue, recorders)

    def _fill(self, memory: Handle, size: int) -> None:
        """With ones, which make a NaN in every float type."""
        if size:
            self._launch(self._helper(_FILL, f"y=uint8[{size}]", "byte=uint8"), [memory], [255])

    def repeater(self, bound: Bound, memory: Mapping[Tensor, Handle] | None = None) -> Callable[..., None]:
        """A function that runs it, and takes any recorders."""
        places, program = {**self._memory, **(memory or {})}, self.problem.program
        tensors = [*program.inputs, *(t.storage for t in program.outputs if t.storage not in program.inputs)]
        handles = [self._at(places[t], -self._span(t).start, 0) for t in tensors]
        scalars = list(self.problem.scalars.values())
        return lambda *recorders: self._launch(bound, list(handles), scalars, *recorders)

    def _run_afresh(self, bound: Bound, memory: Mapping[Tensor, Handle]) -> None:
        for tensor in self._changed:
            if tensor in self.problem.program.inputs:
                self._draw(tensor, memory[tensor])
            else:
                self._fill(memory[tensor], len(self._span(tensor)))
        self.repeater(bound, memory)()

    def expect(self, bound: Bound) -> None:
        """Keeps this executable's results, for `agrees` to compare with."""
        self._expected = {tensor: self._allocate(len(self._span(tensor))) for tensor in self._changed}
        self._run_afresh(bound, self._expected)
        if any(launch.provenance.matrix_type for launch in bound.executable.launches):
            self._rounding = TOLERANCES["bfloat16"]
        # A root or a logarithm of negative inputs makes NaNs, and wrong candidates would make the same.
        if any(self._has_nan(tensor, memory) for tensor, memory in self._expected.items()):
            self._fractions = True
            for tensor in self.problem.program.inputs:
                self._draw(tensor, self._memory[tensor])
            self._run_afresh(bound, self._expected)

    def _has_nan(self, tensor: Tensor, memory: Handle) -> bool:
        count = len(self._span(tensor)) // tensor.dtype.size
        return tensor.dtype.is_float and self._holds(_HAS_NAN, [f"a={tensor.dtype}[{count}]"], [memory], [])

    def agrees(self, bound: Bound) -> bool:
        self._run_afresh(bound, self._memory)
        return not any(
            self._differs(t.dtype, len(self._span(t)), self._memory[t], b) for t, b in self._expected.items()
        )

    def _differs(self, dtype: DType, size: int, actual: Handle, expected: Handle) -> bool:
        text, scalars = (
            (_DIFFER, [max(TOLERANCES[dtype.name], self._rounding)])
            if dtype.is_float
            else (_DIFFER_EXACTLY, [])
        )
        declared = f"{dtype if dtype.is_float else SIGNED[dtype.bits]}[{size // dtype.size}]"
        return self._holds(text, [f"a={declared}", f"b={declared}"], [actual, expected], scalars)

    def _holds(self, text: str, inputs: list[str], handles: list[Handle], scalars: list[Any]) -> bool:
        """Runs a program whose result is one bool."""
        self._launch(self._helper(text, *inputs), [*handles, self._flag], scalars)
        self.device.download(flag := np.zeros(1, np.uint8), self._flag)
        return bool(flag[0])

    def sample(self, bounds: Sequence[Bound]) -> list[list[Span]]:
        """One run of each, from a cold cache where the device has one to flush."""
        found: list[list[Span]] = [[] for _ in bounds]
        for run, spans in zip(list(map(self.repeater, bounds)), found):
            self._fill(self._flush, self.device.flush_bytes)  # this also keeps the host ahead of the device
            run(spans.append)
        return found

    def seconds(
        self, bound: Bound, budget: float = 0.1, pick: Callable[[Any], float] = statistics.median
    ) -> list[float]:
        """The time of each launch."""
        deadline, runs = time.perf_counter() + budget, [[span.seconds for span in self.sample([bound])[0]]]
        while len(runs) < 2 or (time.perf_counter() < deadline and len(runs) < 100):
            runs.append([span.seconds for span in self.sample([bound])[0]])
        return [pick(times) for times in zip(*runs[1:])]
