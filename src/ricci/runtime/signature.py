"""Decides what is compiled in and what stays variable, and checks arguments against their declarations."""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

from ricci.errors import ArgumentError, ArgumentTypeError, LimitError
from ricci.ir import ops
from ricci.ir.dtypes import BOOL, FLOAT64, INT32, INT64, DType, smallest_int
from ricci.ir.expr import Expr, find
from ricci.ir.prims import Prim
from ricci.ir.printer import show_signature
from ricci.ir.tensor import Tensor
from ricci.notation import values
from ricci.notation.declarations import Declaration
from ricci.notation.limits import HIGHEST_RANK, LARGEST_SIZE
from ricci.notation.script import Parameter, Script
from ricci.notation.values import Value
from ricci.runtime.arrays.layouts import Layout

# A variable size is compiled for one of these upper bounds. They prove offsets small, and steer schedules.
_BOUNDS = (16, 256, 4096, 2**16, 2**20, 2**24, 2**31 - 2, LARGEST_SIZE)
WIDE_LOAD = 8  # elements; a GPU kernel is compiled apart for sizes that this divides
EXAMPLE_SIZE = 1024  # where nothing suggests another: no hint, or a size that depends on data


class SizeClass(NamedTuple):
    """The values of a variable size that one program serves."""

    low: int
    high: int
    factor: int  # they are its multiples
    planned: int

    def symbol(self, name: str) -> Expr:
        """The size is this times the factor."""
        low, high, factor, planned = self
        shown = name if factor == 1 else f"({name} / {factor})"
        return ops.counter(Prim.SIZE, shown, -(-low // factor), high // factor, -(-planned // factor))


@dataclass
class Signature:
    tensors: dict[str, Tensor] = field(default_factory=dict)
    numbers: dict[str, Value] = field(default_factory=dict)
    sizes: dict[Expr, int] = field(default_factory=dict)  # the value of each size symbol in this call
    classes: dict[str, SizeClass] = field(default_factory=dict)  # by the name of the size

    @property
    def key(self) -> Hashable:
        """Equal for calls that one program serves."""
        tensors = tuple((t.dtype, t.shape, t.layout, t.aligned) for t in self.tensors.values())
        return tensors, tuple(self.numbers.items())


def number_type(number: float) -> DType:
    if isinstance(number, bool):
        return BOOL
    return FLOAT64 if isinstance(number, float) else smallest_int(number, number)


def value_keys(script: Script) -> list[tuple[int, Callable[[Any], Hashable]]]:
    """For each number whose value decides more than its type does: its position, and what decides."""
    keys: list[tuple[int, Callable[[Any], Hashable]]] = []
    for position, parameter in enumerate(script.parameters.values()):
        declared = parameter.declaration
        if parameter.role == "size":
            keys.append((position, lambda size: size))
        elif parameter.role == "scalar" and declared and not declared.dtype.is_float:
            keys.append((position, partial(_fits, *declared.dtype.limits)))
    return keys


def _fits(low: int, high: int, number: float) -> bool:
    return low <= number <= high


def example(script: Script, parameter: Parameter) -> Layout | int | float | None:
    """An argument that the declarations allow, for when there is no call."""
    declared, name = parameter.declaration, parameter.name
    if parameter.role == "size":
        return script.hints.get(name, EXAMPLE_SIZE)
    if declared is None and name in script.examples:
        return Layout.dense(*script.examples[name])
    if declared is None:
        return 1.0 if parameter.role == "scalar" and script.all_declared else None
    if declared.shape is None:
        return 1.0 if declared.dtype.is_float else 1
    sizes = [script.hints.get(d.name, EXAMPLE_SIZE) if d.name else d.size or 0 for d in declared.shape]
    return Layout.dense(declared.dtype, tuple(sizes))


class Specializer:
    """Remembers an op's calls: an undeclared size is compiled in until it changes."""

    def __init__(self, script: Script) -> None:
        self.script = script
        self.first_seen: dict[Hashable, int | None] = {}  # None once it has changed

    def signature(self, arguments: Sequence[Any], wide_loads: bool, remember: bool = True) -> Signature:
        """Each argument is a Layout or a Python number."""
        seen = self.first_seen if remember else dict(self.first_seen)
        return _Binding(self.script, seen, wide_loads).bind(arguments)


def most_general(script: Script) -> Signature | None:
    """Stands for any call, if the declarations give every type."""
    parameters = script.parameters.values()
    if not script.all_declared or not all(p.declaration or p.role == "size" for p in parameters):
        return None
    return _AnySizes(script, {}, wide_loads=False).bind([example(script, p) for p in parameters])


def symbolic_signature(script: Script, arguments: Sequence[Any]) -> Signature:
    """For arguments whose sizes may be symbols. What depends on their values is left to the call."""
    return _GivenSymbols(script, {}, wide_loads=False).bind(arguments)


def signature_over(script: Script, arguments: Sequence[Any], classes: Mapping[str, SizeClass]) -> Signature:
    """For calls like this one, but whose variable sizes are of these classes."""
    return _GivenClasses(script, classes).bind(arguments)


def _is_size(value: object) -> bool:
    return isinstance(value, Expr) or (type(value) is int and value >= 0)


def _differ(a: int | Expr | None, b: int | Expr | None) -> bool:
    return not isinstance(a, Expr) and not isinstance(b, Expr) and a != b


class _Binding:
    def __init__(self, script: Script, seen: dict[Hashable, int | None], wide_loads: bool) -> None:
        self.script, self.seen, self.wide_loads = script, seen, wide_loads
        self.signature = Signature(numbers={name: values.literal(v) for name, v in script.constants.items()})
        self.named: dict[str, tuple[int, str]] = {}  # each declared size's value, and where it was found
        self.unnamed: dict[int, Expr] = {}  # equal sizes share a symbol, so their axes can be matched

    def bind(self, arguments: Sequence[Any]) -> Signature:
        for parameter, argument in zip(self.script.parameters.values(), arguments):
            name = parameter.name
            if parameter.role == "tensor":
                self.signature.tensors[name] = self._tensor(name, parameter.declaration, argument)
            elif parameter.role == "scalar":
                self.signature.numbers[name] = self._scalar(name, parameter.declaration, argument)
            else:
                if not _is_size(argument):
                    raise ArgumentError(
                        f"`{name}` is a size, so it takes a whole number of at least 0, not {argument!r}"
                    )
                variable = name in self.script.hints or self._has_changed(name, argument)
                self.signature.numbers[name] = values.exact(self._size(name, argument, variable))
        return self.signature

    def _has_changed(self, what: Hashable, size: int) -> bool:
        if size and self.seen.setdefault(what, size) != size:
            self.seen[what] = None
        return size > 0 and self.seen[what] is None

    def _size(self, name: str, size: int, variable: bool) -> Expr:
        if size > LARGEST_SIZE:
            raise LimitError(f"the size {name} is {size:,}, above the limit of 2**40")
        if not variable or size == 0:
            return ops.const(size)
        hint = self.script.hints.get(name)
        bounds = _BOUNDS if not hint else (max(2, hint), *(b for b in _BOUNDS[-3:] if b > hint))
        bound = next(bound for bound in bounds if size <= bound)
        factor = WIDE_LOAD if self.wide_loads and size % WIDE_LOAD == 0 and bound > _BOUNDS[0] else 1
        served = self.signature.classes[name] = SizeClass(1, bound, factor, hint or min(bound, 2**28) // 4)
        symbol = served.symbol(name)
        self.signature.sizes[symbol] = size // factor
        return symbol * factor

    def _scalar(self, name: str, declared: Declaration | None, number: Any) -> Value:
        dtype = declared.dtype if declared else number_type(number)
        if not dtype.is_float and (isinstance(number, float) or not dtype.holds(number, number)):
            raise ArgumentTypeError(f"`{name}` is {number!r}, which is not a value of {dtype}")
        passed = dtype.computed if dtype.is_float else INT64 if dtype is INT64 else INT32
        value = values.scalar(ops.symbol(Prim.SCALAR, name, passed), dtype if declared else None)
        return replace(value.cast(dtype), is_formula=value.is_formula) if dtype.bits < 32 else value

    def _tensor(self, name: str, declared: Declaration | None, layout: Layout) -> Tensor:
        if len(layout.shape) > HIGHEST_RANK:
            raise LimitError(f"`{name}` has rank {len(layout.shape)}, above the limit of {HIGHEST_RANK}")
        if declared:
            shape = self._declared_shape(declared, layout)
        else:
            shape = tuple(self._undeclared(name, layout, dimension) for dimension in range(len(layout.shape)))
        return Tensor(name, layout.dtype, shape, self._strides(name, shape, layout), layout.aligned)

    def _undeclared(self, name: str, layout: Layout, dimension: int) -> Expr:
        size = layout.shape[dimension]
        if not self._has_changed((name, len(layout.shape), dimension), size):
            return self._size(f"{name}.size({dimension})", size, variable=False)
        if size not in self.unnamed:
            self.unnamed[size] = self._size(f"{name}.size({dimension})", size, variable=True)
        return self.unnamed[size]

    def _declared_shape(self, declared: Declaration, layout: Layout) -> tuple[Expr, ...]:
        name, dimensions = declared.name, declared.shape or ()
        given = f"`{name}` is {layout.dtype}{list(layout.shape)}, but is declared `{declared}`"
        if layout.dtype is not declared.dtype:
            raise ArgumentTypeError(f"{given}: the type differs")
        if len(layout.shape) != len(dimensions):
            raise ArgumentError(f"{given}: the rank differs")
        shape = []
        for number, (dimension, size) in enumerate(zip(dimensions, layout.shape)):
            if dimension.name is None:
                if _differ(size, dimension.size):
                    raise ArgumentError(f"{given}: the size of dimension {number} differs")
                shape.append(ops.const(dimension.size or 0))
                continue
            first, owner = self.named.setdefault(dimension.name, (size, name))
            if _differ(first, size):
                raise ArgumentError(
                    f"{given}: the size {dimension.name} is {size} here, and {first} in `{owner}`"
                )
            shape.append(self._size(dimension.name, size, variable=True))
            self.signature.numbers.setdefault(dimension.name, values.exact(shape[-1]))
        return tuple(shape)

    def _strides(self, name: str, shape: tuple[Expr, ...], layout: Layout) -> tuple[Expr, ...] | None:
        """A stride that follows from the sizes is written in terms of them."""
        if layout.is_row_major:
            return None
        strides = [ops.ZERO] * len(shape)
        known = {0: ops.ZERO, 1: ops.ONE}
        stepped = [d for d, size in enumerate(layout.shape) if size > 1]
        for d in sorted(stepped, key=lambda d: abs(layout.strides[d])):
            step = abs(layout.strides[d])
            if step not in known:
                known[step] = self._size(
                    f"{name}.stride({d})", step, self._has_changed((name, len(shape), "stride", d), step)
                )
            strides[d] = known[step] * int(math.copysign(1, layout.strides[d]))
            known.setdefault(step * layout.shape[d], known[step] * shape[d])
        return tuple(strides)


class _AnySizes(_Binding):
    def _size(self, name: str, size: int, variable: bool) -> Expr:
        return ops.counter(Prim.SIZE, name, 1, _BOUNDS[-2], size)


class _GivenClasses(_Binding):
    def __init__(self, script: Script, classes: Mapping[str, SizeClass]) -> None:
        super().__init__(script, {}, wide_loads=False)
        self.signature.classes = dict(classes)

    def _size(self, name: str, size: int, variable: bool) -> Expr:
        served = self.signature.classes.get(name)
        return served.symbol(name) * served.factor if served else ops.const(size)


class _GivenSymbols(_Binding):
    def _has_changed(self, what: Hashable, size: int) -> bool:
        return False

    def _size(self, name: str, size: int, variable: bool) -> Expr:
        return ops.lift(size)

    def _strides(self, name: str, shape: tuple[Expr, ...], layout: Layout) -> None:
        return None


def describe(signature: Signature) -> list[str]:
    scalars = {name: v for name, v in signature.numbers.items() if find([v.expr], Prim.SCALAR)}
    tensors = map(show_signature, signature.tensors.values())
    return [*tensors, *(f"{name}={value.dtype}" for name, value in scalars.items())]
