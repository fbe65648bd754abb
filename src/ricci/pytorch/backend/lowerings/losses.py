"""The negative log likelihood, which with a log-softmax before it is cross entropy."""

from collections.abc import Sequence

from ricci.ir import ops
from ricci.ir.expr import Expr
from ricci.pytorch.backend.arrays import Array, Number, axes_of
from ricci.pytorch.backend.context import Context, subscript
from ricci.pytorch.backend.lowerings.reductions import total
from ricci.pytorch.backend.lowerings.table import aten, lowers
from ricci.pytorch.backend.lowerings.views import inserted, without

_NONE, _MEAN = 0, 1  # ATen's numbers for reductions


def _classes(x: Array) -> int:
    return min(1, x.rank - 1)


def _label(
    x: Array, target: Array, weight: Array | None, ignored: Number, i: Sequence[Expr]
) -> tuple[Expr, ...]:
    """A sample's class, whether that counts, whether it is in range, and its weight."""
    label, is_inside = subscript(target.exact([*i, ops.ZERO][: target.rank]), x.shape[_classes(x)])
    factor = ops.const(1, x.dtype.computed) if weight is None else weight[label]
    return label, ops.unequal(label, ignored), is_inside, factor


@lowers(aten.nll_loss_forward.default, aten.nll_loss2d_forward.default)
def _likelihood(
    c: Context, x: Array, target: Array, weight: Array | None, mode: int, ignored: Number
) -> list[Array]:
    shape = tuple(without(x.shape, _classes(x)))
    i = axes_of(shape)
    label, counts, is_inside, factor = _label(x, target, weight, ignored, i)
    picked = c.checked(x[inserted(i, _classes(x), label)], is_inside, "a target is out of range")
    losses, weights = ops.where(counts, -picked * factor, 0), ops.where(counts, factor, 0)
    if mode == _NONE and shape:
        return [Array(shape, c.dtype, losses), Array.full((), c.dtype, 0)]
    loss, weights = (total(c, shape, range(len(shape)), terms) for terms in (losses, weights))
    return [Array((), c.dtype, loss / weights if mode == _MEAN else loss), Array((), c.dtype, weights)]


@lowers(aten.nll_loss_backward.default, aten.nll_loss2d_backward.default)
def _likelihood_backward(
    c: Context,
    gradient: Array,
    x: Array,
    target: Array,
    weight: Array | None,
    mode: int,
    ignored: Number,
    weights: Array,
) -> Array:
    def element(*i: Expr) -> Expr:
        sample = without(i, _classes(x))
        label, counts, _, factor = _label(x, target, weight, ignored, sample)
        value = -gradient[sample if mode == _NONE and sample else [0] * gradient.rank] * factor
        return ops.where(
            counts & ops.equal(i[_classes(x)], label), value / weights[()] if mode == _MEAN else value, 0
        )

    return c.map(element)
