"""Matrix products."""

from typing import Any

import torch

from ricci.ir import ops
from ricci.ir.dtypes import FLOAT32, TFLOAT32, DType
from ricci.ir.expr import Expr
from ricci.ir.prims import Prim
from ricci.pytorch.backend.arrays import Array, Number
from ricci.pytorch.backend.context import Context
from ricci.pytorch.backend.lowerings.pointwise import element, multiply
from ricci.pytorch.backend.lowerings.reductions import number
from ricci.pytorch.backend.lowerings.table import aten, lowers


def precision(dtype: DType, setting: Any) -> DType | None:
    """To what matrix units may round the operands. `setting` is PyTorch's, for this kind of operator."""
    if dtype is FLOAT32:
        return TFLOAT32 if setting.fp32_precision == "tf32" else None
    return dtype if dtype.is_narrow else None


def _operand(x: Array) -> Array:
    """Matrix units round it anyway, and a softmax that is rounded first cannot stream."""
    value = x.value
    if x.dtype.is_narrow and value.op is Prim.CAST and value.args[0].op is Prim.CAST:
        (source,) = value.args[0].args
        if value.args[0].dtype is x.dtype and source.op in (Prim.MUL, Prim.DIV):
            return Array(x.shape, x.dtype, source)
    return x


@lowers(aten.mm.default, aten.bmm.default, aten._int_mm.default, operands=(0, 1))
def matmul(c: Context, a: Array, b: Array) -> Array:
    left, working = _operand(a), c.dtype.computed

    def term(*i: Expr) -> Expr:
        *batch, m, n, k = i
        return multiply(ops.cast(left[*batch, m, k], working), ops.cast(b[*batch, k, n], working))

    return c.product(c.shape, a.shape[-1:], term, precision(a.dtype, torch.backends.cuda.matmul))


@lowers(aten.addmm.default, aten.baddbmm.default, operands=(1, 2))
def _add_matmul(c: Context, bias: Array, a: Array, b: Array, *, beta: Number = 1, alpha: Number = 1) -> Array:
    product = matmul(c, a, b).value * number(alpha, c.dtype)
    if not isinstance(beta, Expr) and beta == 0:  # then not even a NaN in the bias counts
        return c.map(lambda *_: product)
    added = ops.cast(element(c, bias, c.dtype), c.dtype.computed)
    return c.map(lambda *_: product + added * number(beta, c.dtype))
