"""Random tensors. Each operator has a stream of its own, under the seed of this call of the graph."""

from collections.abc import Callable
from typing import Any

import torch

from ricci.errors import ArgumentError, UnsupportedError
from ricci.ir import ops, random
from ricci.ir.dtypes import BOOL, FLOAT32, FLOAT64, INT64, UINT64, DType
from ricci.ir.expr import Expr
from ricci.pytorch.backend.arrays import Array, Number, axes_of, converted, ravel
from ricci.pytorch.backend.context import Context
from ricci.pytorch.backend.lowerings.pointwise import element
from ricci.pytorch.backend.lowerings.table import Kind, aten, lowers


def _source(c: Context, generator: Any = None) -> tuple[Expr, int, Expr]:
    """The seed, a new stream, and an element's place in memory, where neighbours share their work."""
    if generator is not None:
        raise UnsupportedError("it has a generator of its own")
    axes, order = axes_of(c.shape), c.result.order
    return c.seed(), c.fresh_number(), ravel((axes[d] for d in order), tuple(c.shape[d] for d in order))


def _checked(c: Context, value: Expr, holds: Expr, problem: str) -> Expr:
    if holds is ops.FALSE:  # ATen raises its own error
        raise UnsupportedError(problem)
    return c.checked(value, holds, problem, ArgumentError)


def _chance(c: Context, p: Array | Number, generator: Any = None) -> Expr:
    """True with probability `p`."""
    dtype = FLOAT64 if isinstance(p, Array) and p.dtype is FLOAT64 else FLOAT32
    limit = element(c, p, dtype)
    limit = _checked(c, limit, (limit >= 0) & (limit <= 1), "a probability is not between 0 and 1")
    return random.uniform(*_source(c, generator), dtype) < limit


@lowers(aten.native_dropout.default, kind=Kind.POINTWISE)
def _dropout(c: Context, x: Array, p: Number, train: bool | None) -> list[Array]:
    if train is False:
        return [x, Array.full(c.shape, BOOL, True)]
    kept, survivors = ~_chance(c, p), element(c, 1 - p, c.dtype)
    scale = ops.where(survivors > 0, 1 / survivors, 0)
    return [c.map(lambda *_: x.value * ops.where(kept, scale, 0)), Array(c.shape, BOOL, kept)]


@lowers(aten.native_dropout_backward.default, kind=Kind.POINTWISE)
def _dropout_backward(c: Context, gradient: Array, kept: Array, scale: Number) -> Array:
    factor = element(c, kept, c.dtype) * element(c, scale, c.dtype)
    return c.map(lambda *_: element(c, gradient, c.dtype) * factor)


@lowers(aten.bernoulli.default, aten.bernoulli.p, aten.bernoulli.Tensor, kind=Kind.POINTWISE)
def _bernoulli(c: Context, x: Array, p: Array | Number | None = None, *, generator: Any = None) -> Array:
    return c.map(lambda *_: _chance(c, x if p is None else p, generator))


def _floats(draw: Callable[[Expr, int, Expr, DType], Expr], c: Context, generator: Any) -> Expr:
    if not c.dtype.is_float:
        raise UnsupportedError("its result is no float")
    return draw(*_source(c, generator), c.dtype)


@lowers(aten.rand, aten.rand_like, kind=Kind.SHAPE_ONLY)
def _rand(c: Context, *_: Any, generator: Any = None, **__: Any) -> Array:
    return c.map(lambda *_: _floats(random.uniform, c, generator))


@lowers(aten.randn, kind=Kind.SHAPE_ONLY)
def _randn(c: Context, *_: Any, generator: Any = None, **__: Any) -> Array:
    return c.map(lambda *_: _floats(random.normal, c, generator))


@lowers(aten.normal, kind=Kind.POINTWISE)
def _normal(
    c: Context, mean: Array | Number, std: Array | Number = 1, *_: Any, generator: Any = None, **__: Any
) -> Array:
    spread, noise = element(c, std, c.dtype), ops.cast(_floats(random.normal, c, generator), c.dtype.computed)
    spread = _checked(c, spread, spread >= 0, "a standard deviation is negative")
    return c.map(lambda *_: element(c, mean, c.dtype) + spread * noise)


@lowers(aten.randint.low, aten.randint.low_generator)
def _randint(c: Context, low: Number, high: Number, *_: Any, generator: Any = None, **__: Any) -> Array:
    first, stop = (ops.cast(ops.lift(bound, INT64), INT64) for bound in (low, high))
    least, most = INT64.limits if c.dtype.is_float else c.dtype.limits
    fits = (first < stop) & (first >= least) & (stop - 1 <= most)
    step = random.wide_bits(*_source(c, generator)) % ops.cast(stop - first, UINT64)
    value = _checked(c, first + ops.cast(step, INT64), fits, "the range is empty, or too wide for the type")
    return c.map(lambda *_: converted(value, c.dtype))


lowers(aten.randint.default, aten.randint.generator)(lambda c, high, *_, **kw: _randint(c, 0, high, **kw))


# PyTorch takes two equal calls of the following for one, and merges them. So they become the operators above.


def _like(x: torch.Tensor, make: Callable[..., Any], *args: Any, **options: Any) -> Any:
    empty = torch.empty_like(x, **options)
    return aten.copy(empty, make(*args, empty.shape, dtype=empty.dtype, device=empty.device))


def _uniform_like(x: torch.Tensor, low: float = 0, high: float = 1, *, generator: Any = None) -> Any:
    if generator is not None or not x.is_floating_point() or low > high:
        return NotImplemented
    fraction = torch.rand_like(x, dtype=torch.promote_types(x.dtype, torch.float32))
    value = (low + fraction * (high - low)).to(x.dtype)
    return torch.where(value < high, value, low)  # rounding can reach the end, which is excluded


def _normal_like(x: torch.Tensor, mean: float = 0, std: float = 1, *, generator: Any = None) -> Any:
    return NotImplemented if generator is not None else _like(x, torch.normal, mean, std)


DECOMPOSITIONS: dict[Any, Callable[..., Any]] = {
    aten.randn_like.default: lambda x, **options: _like(x, torch.randn, **options),
    aten.randint_like.default: lambda x, high, **options: _like(x, torch.randint, high, **options),
    aten.randint_like.low_dtype: lambda x, low, high, **options: _like(
        x, torch.randint, low, high, **options
    ),
    aten.uniform.default: _uniform_like,
    aten.normal_functional.default: _normal_like,
}
