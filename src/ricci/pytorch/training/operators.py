"""The operators that a step has besides ATen's. They exist only as lowerings.

`settings` is the vector of all numbers that may change between steps.
"""

from collections.abc import Callable, Sequence
from typing import Any

from ricci.ir import monoids, ops
from ricci.ir.expr import Expr
from ricci.pytorch.backend.arrays import Array
from ricci.pytorch.backend.context import Context
from ricci.pytorch.backend.lowerings.pointwise import sqrt
from ricci.pytorch.backend.lowerings.reductions import values_of
from ricci.pytorch.backend.lowerings.table import Kind, lowers
from ricci.pytorch.training.rules import Rule

LARGEST_NORM = 0  # its place in `settings`
_TERMS_A_KERNEL = 24  # each is a buffer
_NORM_FLOOR = 1e-6  # as in `torch.nn.utils.clip_grad_norm_`


def _operator(kind: Kind) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """The function is its own node's target."""
    return lambda function: lowers(function, kind=kind)(function)


@_operator(Kind.POINTWISE)
def update(
    c: Context,
    rule: Rule,
    settings: Array,
    places: Sequence[int],
    gradient: Array,
    factor: Array | None,
    tensors: Sequence[Array],
) -> list[Array]:
    """New values for a parameter and its state. All are stored, so none reads what another has replaced."""
    weight = tensors[0]
    coefficients = [ops.cast(settings[place], weight.dtype.computed) for place in places]
    slope = values_of(gradient, weight.dtype)
    slope = slope if factor is None else slope * values_of(factor, weight.dtype)
    values = rule.updated(coefficients, slope, *(values_of(old, weight.dtype) for old in tensors))
    return [c.store(Array(old.shape, old.dtype, value)) for old, value in zip(tensors, values)]


@_operator(Kind.REDUCTION)
def squared_norm(c: Context, gradient: Array) -> Array:
    value = values_of(gradient, c.dtype)
    return c.reduce(monoids.SUM, [Array(gradient.shape, c.dtype, value * value)], range(gradient.rank))[0]


@_operator(Kind.OTHER)
def clipping_factor(c: Context, settings: Array, squares: Sequence[Array]) -> Array:
    def stored(value: Expr) -> Array:
        return c.store(Array((), c.dtype, value))

    while len(squares) > 1:
        runs = (squares[i : i + _TERMS_A_KERNEL] for i in range(0, len(squares), _TERMS_A_KERNEL))
        squares = [stored(*monoids.SUM.total([(square.value,) for square in run])) for run in runs]
    return stored(ops.minimum(settings[LARGEST_NORM] / (sqrt(squares[0].value) + _NORM_FLOOR), 1))
