"""The shapes of a package's inputs, and the cases that are traced for them."""

import math
from collections.abc import Iterator, Mapping
from itertools import combinations
from typing import Any, NamedTuple

import sympy
import torch
from torch import SymInt, Tensor
from torch._dynamo.source import ConstantSource
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv

from ricci.errors import ArgumentError
from ricci.notation.limits import LARGEST_SIZE
from ricci.pytorch.training.inventory import check_plain

_MOST_ONES = 3  # variable sizes that may be 1; each doubles the cases


class Variable(NamedTuple):
    name: str
    low: int
    high: int
    hint: int  # kernels are scheduled for it


class Case(NamedTuple):
    """What one routine is traced for."""

    inputs: dict[str, Tensor]  # fake and row-major
    symbols: dict[str, SymInt]
    is_general: bool


class Shapes:
    """A size is a number, or a SymPy formula of the keys of `variables`."""

    def __init__(self, examples: Mapping[str, Tensor]) -> None:
        for name, example in examples.items():
            check_plain(name, example)
        self._examples = examples
        self._sizes: dict[str, list[Any]] = {name: list(example.shape) for name, example in examples.items()}
        self._variables: dict[Any, Variable] = {}

    def vary_as_marked(self) -> None:
        """By `torch._dynamo.mark_dynamic`."""
        for name, example in self._examples.items():
            ranges = {marked.dim: marked for marked in getattr(example, "_dynamo_dynamic_range", ())}
            for dimension in sorted(getattr(example, "_dynamo_dynamic_indices", ())):
                symbol, marked = sympy.Dummy(), ranges.get(dimension)
                low, high = (marked and marked.min) or 1, (marked and marked.max) or LARGEST_SIZE
                label = f"{name}.size({dimension % example.dim()})"
                self._variables[symbol] = Variable(label, low, high, example.shape[dimension])
                self._sizes[name][dimension] = symbol

    def vary_as_exported(self, program: torch.export.ExportedProgram, traced: list[Tensor]) -> None:
        """`traced` are the program's own stand-ins for the examples."""
        for (name, example), like in zip(self._examples.items(), traced):
            sizes: list[Any] = list(like.shape)
            self._sizes[name] = [size.node.expr if isinstance(size, SymInt) else size for size in sizes]
            fixed = [(a, b) for a, b in zip(sizes, example.shape) if isinstance(a, int)]
            if (example.dtype, example.dim()) != (like.dtype, like.dim()) or any(a != b for a, b in fixed):
                raise ArgumentError(
                    f"the example of `{name}` is {example.dtype}{list(example.shape)},"
                    f" but the program was exported for {like.dtype}{sizes}"
                )
            for dimension, formula in enumerate(self._sizes[name]):
                for symbol in getattr(formula, "free_symbols", ()):
                    label, size = f"{name}.size({dimension})", example.shape[dimension]
                    self._add_exported(program, symbol, formula, label, size)

    def _add_exported(self, program: Any, symbol: Any, formula: Any, label: str, size: int) -> None:
        """The formula is `factor * symbol + offset`. PyTorch lets a size be 1 whose least is said to be 2."""
        if symbol not in self._variables:
            allowed, factor, offset = program.range_constraints[symbol], *_linear(formula, symbol)
            low, high = int(allowed.lower), int(min(allowed.upper, LARGEST_SIZE))
            label = label if formula == symbol else f"{label}.root"
            self._variables[symbol] = Variable(label, low if low > 2 else 1, high, (size - offset) // factor)

    def cases(self) -> Iterator[Case]:
        """Tracing takes a variable size to be at least 2, so 1 is a case apart. The general one is first."""
        small = [symbol for symbol, variable in self._variables.items() if variable.low <= 1][:_MOST_ONES]
        for count in range(len(small) + 1):
            for ones in combinations(small, count):
                yield self._case(ones)

    def _case(self, ones: tuple[Any, ...]) -> Case:
        known: Any = ShapeEnv()
        values, hints, symbols = dict.fromkeys(ones, 1), dict.fromkeys(ones, 1), dict[str, SymInt]()
        for key, (name, low, high, hint) in self._variables.items():
            if key not in ones:
                low, high = max(low, 2), max(high, 2)
                hints[key] = hint = min(max(hint, low), high)
                values[key] = known.create_symbol(
                    hint, ConstantSource(f"size{len(values)}"), DimDynamic.DYNAMIC
                )
                known.constrain_symbol_range(values[key], low, high)
                symbols[name] = known.create_symintnode(values[key], hint=hint)

        def size(formula: Any) -> Any:
            if isinstance(formula, int):
                return formula
            return known.create_symintnode(
                formula.subs(values, simultaneous=True), hint=int(formula.subs(hints))
            )

        with FakeTensorMode(shape_env=known):
            inputs = {
                name: _dense(list(map(size, self._sizes[name])), example)
                for name, example in self._examples.items()
            }
        return Case(inputs, symbols, not ones)


def _linear(formula: Any, symbol: Any) -> tuple[int, int]:
    offset = int(formula.subs(symbol, 0))
    return int(formula.subs(symbol, 1)) - offset, offset


def _dense(shape: list[Any], like: Tensor) -> Tensor:
    strides = [math.prod(shape[d + 1 :]) for d in range(len(shape))]
    return torch.empty_strided(shape, strides, dtype=like.dtype, device=like.device)
