"""Layer, RMS, batch and group normalisation, which differ in the dimensions that they average."""

from collections.abc import Sequence
from typing import Any

from ricci.ir import ops
from ricci.ir.expr import Expr
from ricci.ir.monoids import MOMENTS
from ricci.pytorch.backend.arrays import Array, Number
from ricci.pytorch.backend.context import Context
from ricci.pytorch.backend.lowerings.pointwise import rsqrt
from ricci.pytorch.backend.lowerings.reductions import (
    count_of,
    folded,
    moments,
    number,
    result,
    total,
    values_of,
)
from ricci.pytorch.backend.lowerings.table import Kind, aten, lowers

_LONGEST_RESIDENT = 16384  # a longer row, or a column, would be read from memory twice


def _affine(value: Expr, weight: Array | None, bias: Array | None = None) -> Expr:
    value = value if weight is None else value * ops.cast(weight.value, value.dtype)
    return value if bias is None else value + ops.cast(bias.value, value.dtype)


def _statistic(c: Context, x: Array, over: Sequence[int], value: Expr) -> Expr:
    """Computed once for all the elements that share it."""
    shape = tuple(ops.ONE if d in over else size for d, size in enumerate(x.shape))
    return c.store(Array(shape, value.dtype, value)).value


def _standardised(c: Context, x: Array, over: Sequence[int], eps: Number) -> tuple[Expr, Expr, Expr]:
    """The mean, the reciprocal of the standard deviation, and the sum of squared distances."""
    is_batch = 0 in over and 1 not in over and x.rank > 1
    if is_batch or ops.hint(ops.product(x.shape[d] for d in over)) > _LONGEST_RESIDENT:
        one, zero = (ops.const(n, x.value.dtype) for n in (1, 0))
        _, mean, squares = (part.value for part in folded(c, MOMENTS, x.shape, over, one, x.value, zero))
    else:
        mean, squares = moments(c, x, over)
    return mean, _statistic(c, x, over, rsqrt(squares / count_of(x, over) + number(eps, x.dtype))), squares


def _input_gradient(c: Context, x: Array, over: Sequence[int], normal: Expr, gradient: Expr) -> Expr:
    """`gradient` is that of the `normal` values. This lacks the factor that scaled those."""
    mean, slope = (
        total(c, x.shape, over, term) / count_of(x, over) for term in (gradient, gradient * normal)
    )
    return gradient - mean - normal * slope


def _summed(c: Context, x: Array, over: Sequence[int], term: Expr, place: int) -> Array | None:
    return result(c, x, over, total(c, x.shape, over, term), place) if c.results[place] else None


def _last(x: Array, shape: Sequence[Any]) -> list[int]:
    return list(range(x.rank - len(shape), x.rank))


@lowers(aten.native_layer_norm, kind=Kind.REDUCTION)
def _layer_norm(c: Context, x: Array, shape: Any, weight: Any, bias: Any, eps: Number) -> list[Array]:
    over = _last(x, shape)
    mean, scale, _ = _standardised(c, x, over, eps)
    y = c.map(lambda *_: _affine((x.value - mean) * scale, weight, bias))
    return [y, result(c, x, over, mean, 1), result(c, x, over, scale, 2)]


@lowers(aten.native_layer_norm_backward, kind=Kind.REDUCTION)
def _layer_norm_backward(
    c: Context, gradient: Array, x: Array, shape: Any, mean: Array, scale: Array, weight: Any, *_: Any
) -> list[Array | None]:
    rows, factor = range(x.rank - len(shape)), values_of(scale, x.dtype)
    normal = (x.value - values_of(mean, x.dtype)) * factor
    inner = _input_gradient(c, x, _last(x, shape), normal, _affine(gradient.value, weight))
    parameters = _summed(c, x, rows, gradient.value * normal, 1), _summed(c, x, rows, gradient.value, 2)
    return [Array(x.shape, x.dtype, inner * factor), *parameters]


@lowers(aten._fused_rms_norm, kind=Kind.REDUCTION)
def _rms_norm(c: Context, x: Array, shape: Any, weight: Any, eps: Number | None) -> list[Array]:
    over, tiny = _last(x, shape), 2.0 ** (-52 if x.dtype.bits == 64 else -23)
    square = total(c, x.shape, over, x.value * x.value) / count_of(x, over)
    scale = _statistic(c, x, over, rsqrt(square + number(tiny if eps is None else eps, x.dtype)))
    return [c.map(lambda *_: _affine(x.value * scale, weight)), result(c, x, over, scale, 1)]


@lowers(aten._fused_rms_norm_backward, kind=Kind.REDUCTION)
def _rms_norm_backward(
    c: Context, gradient: Array, x: Array, shape: Any, scale: Array, weight: Any, _: Any
) -> list[Array | None]:
    over, factor, weighted = _last(x, shape), values_of(scale, x.dtype), _affine(gradient.value, weight)
    normal = x.value * factor
    slope = total(c, x.shape, over, weighted * normal) / count_of(x, over)
    rows = range(x.rank - len(shape))
    return [
        Array(x.shape, x.dtype, (weighted - normal * slope) * factor),
        _summed(c, x, rows, gradient.value * normal, 1),
    ]


# Batch norm.


def _but_channels(x: Array) -> list[int]:
    return [d for d in range(x.rank) if d != 1]


def _by_channel(x: Array, vector: Any) -> Any:
    return None if vector is None else vector.reshaped((x.shape[1], *[ops.ONE] * (x.rank - 2)))


def _saved(c: Context, x: Array, value: Expr, place: int) -> Array:
    """In evaluation, PyTorch saves nothing on some devices."""
    expected = c.results[place]
    assert expected
    if expected.shape == (ops.ZERO,):
        return Array.full(expected.shape, expected.dtype, 0)
    return result(c, x, _but_channels(x), value, place)


@lowers(aten._native_batch_norm_legit_functional, kind=Kind.REDUCTION)
def _batch_norm(
    c: Context,
    x: Array,
    weight: Any,
    bias: Any,
    means: Any,
    variances: Any,
    trains: bool,
    rate: Number,
    eps: Number,
) -> list[Array]:
    over = _but_channels(x)
    running = [values_of(_by_channel(x, v), x.dtype) for v in (means, variances) if v is not None]
    if trains:
        mean, scale, squares = _standardised(c, x, over, eps)
        share = number(rate, x.dtype)
        observed = mean, squares / (count_of(x, over) - 1)
        running = [(1 - share) * old + share * new for old, new in zip(running, observed)]
    else:
        mean, scale = running[0], rsqrt(running[1] + number(eps, x.dtype))
    y = c.map(
        lambda *_: _affine(
            (x.value - mean) * _affine(scale, _by_channel(x, weight)), None, _by_channel(x, bias)
        )
    )
    others = [mean, scale, *running][: len(c.results) - 1]
    return [y, *(_saved(c, x, value, place) for place, value in enumerate(others, 1))]


@lowers(aten._native_batch_norm_legit_no_training, kind=Kind.POINTWISE)
def _batch_norm_in_evaluation(
    c: Context, x: Array, w: Any, b: Any, m: Any, v: Any, *args: Any
) -> list[Array]:
    return _batch_norm(c, x, w, b, m, v, False, *args)


@lowers(aten._native_batch_norm_legit.no_stats, kind=Kind.REDUCTION)
def _batch_norm_without_statistics(c: Context, x: Array, weight: Any, bias: Any, *args: Any) -> list[Array]:
    return _batch_norm(c, x, weight, bias, None, None, *args)


@lowers(aten.native_batch_norm_backward, kind=Kind.REDUCTION)
def _batch_norm_backward(
    c: Context, gradient: Array, x: Array, weight: Any, *args: Any
) -> list[Array | None]:
    *statistics, trains, eps, _ = args
    used = statistics[2:] if trains else statistics[:2]
    over, (mean, scale) = _but_channels(x), (values_of(_by_channel(x, v), x.dtype) for v in used)
    scale = scale if trains else rsqrt(scale + number(eps, x.dtype))
    sum_, dot = (
        total(c, x.shape, over, term) for term in (gradient.value, gradient.value * (x.value - mean))
    )
    inner = gradient.value
    if trains:
        share = 1 / count_of(x, over)
        inner = inner - sum_ * share - (x.value - mean) * _statistic(c, x, over, dot * share * scale * scale)
    parameters = [
        result(c, x, over, v, i) if c.results[i] else None for i, v in ((1, dot * scale), (2, sum_))
    ]
    return [Array(x.shape, x.dtype, inner * _affine(scale, _by_channel(x, weight))), *parameters]


@lowers(aten.native_group_norm, kind=Kind.REDUCTION)
def _group_norm(c: Context, x: Array, weight: Any, bias: Any, *args: Any) -> list[Array]:
    *_, groups, eps = args
    split = ops.lift(groups), x.shape[1] // groups
    grouped = x.reshaped((x.shape[0], *split, *x.shape[2:]))
    over = range(2, grouped.rank)
    mean, scale, _ = _standardised(c, grouped, over, eps)
    weight, bias = (
        None if v is None else v.reshaped((*split, *[ops.ONE] * (x.rank - 2))) for v in (weight, bias)
    )
    y = Array(grouped.shape, x.dtype, _affine((grouped.value - mean) * scale, weight, bias))
    return [y.reshaped(x.shape), result(c, grouped, over, mean, 1), result(c, grouped, over, scale, 2)]
