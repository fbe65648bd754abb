"""A decoder of any depth as one tensor program. Each layer has its own names for tensors and axes."""

from collections.abc import Callable
from itertools import count

from ricci.errors import RangeError
from ricci.ir import monoids, ops
from ricci.ir.dtypes import FLOAT32, INDEX, INT64, DType
from ricci.ir.expr import Expr, Operand
from ricci.ir.prims import Prim
from ricci.ir.tensor import Fault, Map, Program, Reduce, Statement, Tensor, Write, own_indices, tensor_over

Array = Callable[..., Expr]  # takes indices, and gives float32
_OUTSIDE = Fault(RangeError, ("a position is outside the cache",))


class _Writer:
    def __init__(self, dtype: DType) -> None:
        self.dtype, self.numbers = dtype, count()
        self.inputs: list[Tensor] = []
        self.statements: list[Statement] = []

    def input(self, *shape: Operand, dtype: DType | None = None) -> Tensor:
        self.inputs.append(Tensor(f"in{len(self.inputs)}", dtype or self.dtype, tuple(map(ops.lift, shape))))
        return self.inputs[-1]

    def axes(self, shape: tuple[Operand, ...]) -> tuple[Expr, ...]:
        return tuple(ops.axis(f"i{next(self.numbers)}", ops.lift(size)) for size in shape)

    def map(self, shape: tuple[Operand, ...], value: Array, is_pinned: bool = True) -> Array:
        axes, name = self.axes(shape), f"t{next(self.numbers)}"
        result = tensor_over(name, self.dtype, axes)
        stored = ops.cast(value(*own_indices(axes)), self.dtype)
        self.statements.append(Map((result,), axes, (stored,), is_pinned, origins=(name,)))
        return _reader(result)

    def reduce(
        self, shape: tuple[Operand, ...], length: Operand, term: Array, monoid: monoids.Monoid = monoids.SUM
    ) -> Array:
        (*axes, along), name = self.axes((*shape, length)), f"t{next(self.numbers)}"
        result, precision = tensor_over(name, FLOAT32, axes), self.dtype if self.dtype.is_narrow else None
        terms = (term(*own_indices(axes), along),)
        self.statements.append(
            Reduce((result,), tuple(axes), terms, (along,), monoid, precision, origins=(name,))
        )
        return _reader(result)

    def linear(self, x: Array, tokens: Operand, depth: int, width: int) -> Array:
        weights = _reader(self.input(width, depth))
        return self.reduce((tokens, width), depth, lambda t, n, k: x(t, k) * weights(n, k))

    def norm(self, x: Array, tokens: Operand, width: int) -> Array:
        squares, gain = self.reduce((tokens,), width, lambda t, k: x(t, k) * x(t, k)), self.input(width)
        return self.map(
            (tokens, width),
            lambda t, k: x(t, k) * ops.apply(Prim.RSQRT, squares(t) / width + 1e-5) * _reader(gain)(k),
        )

    def cached(self, new: Array, positions: Tensor, context: int, width: int) -> Array:
        cache, axes = self.input(context, width), self.axes((positions.shape[0], width))
        token, column = own_indices(axes)
        place = ops.cast(positions.read([token]), INDEX)
        checked = ops.make(Prim.CHECK, INDEX, (place, (place >= 0) & (place < context)), _OUTSIDE)
        after = Tensor(cache.name, cache.dtype, cache.shape, replaces=cache)
        value = ops.cast(new(token, column), self.dtype)
        self.statements.append(Write((after,), axes, (value,), (checked, column), ops.TRUE, None))
        return _reader(after)

    def layer(self, x: Array, positions: Tensor, heads: int, depth: int, context: int) -> Array:
        tokens, width = positions.shape[0], heads * depth
        normed = self.norm(x, tokens, width)
        q, k, v = (self.map((tokens, width), self.linear(normed, tokens, width, width)) for _ in "qkv")
        keys, values = (self.cached(new, positions, context, width) for new in (k, v))
        rows = heads, tokens
        scores = self.reduce(
            (*rows, context), depth, lambda h, t, s, d: q(t, h * depth + d) * keys(s, h * depth + d)
        )

        def masked(h: Expr, t: Expr, s: Expr) -> Expr:
            is_past = s <= ops.cast(positions.read([t]), INDEX)
            return ops.where(is_past, scores(h, t, s) * depth**-0.5, float("-inf"))

        peak = self.reduce(rows, context, masked, monoids.MAX)

        def power(h: Expr, t: Expr, s: Expr) -> Expr:
            return ops.apply(Prim.EXP, masked(h, t, s) - peak(h, t))

        total = self.reduce(rows, context, power)
        mixed = self.reduce(
            (*rows, depth),
            context,
            lambda h, t, d, s: power(h, t, s) / total(h, t) * values(s, h * depth + d),
        )
        joined = self.map((*rows, depth), mixed)
        out = self.linear(lambda t, c: joined(c // depth, t, c % depth), tokens, width, width)
        middle = self.map((tokens, width), lambda t, c: x(t, c) + out(t, c))
        normed = self.norm(middle, tokens, width)
        gate, up = (self.linear(normed, tokens, width, 3 * width) for _ in "gu")
        hidden = self.map(
            (tokens, 3 * width), lambda t, c: gate(t, c) / (1 + ops.apply(Prim.EXP, -gate(t, c))) * up(t, c)
        )
        down = self.linear(hidden, tokens, 3 * width, width)
        return self.map((tokens, width), lambda t, c: middle(t, c) + down(t, c))


def _reader(tensor: Tensor) -> Array:
    return lambda *indices: ops.cast(tensor.read(indices), FLOAT32)


def decoder(
    layers: int, tokens: Operand, heads: int, depth: int, context: int, dtype: DType = FLOAT32
) -> Program:
    """Its first inputs are the tokens' vectors and their positions. It writes each layer's caches."""
    writer = _Writer(dtype)
    x, positions = _reader(writer.input(tokens, heads * depth)), writer.input(tokens, dtype=INT64)
    for _ in range(layers):
        x = writer.layer(x, positions, heads, depth, context)
    return Program(tuple(writer.inputs), tuple(writer.statements), writer.statements[-1].results)
