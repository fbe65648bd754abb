"""What each primitive computes, in NumPy. The interpreter and constant folding both rest on this."""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from ricci.ir.dtypes import FLOAT32, INT64, DType
from ricci.ir.prims import TRANSCENDENTALS, Prim

PHILOX_ROUNDS = 10
PHILOX_MULTIPLIERS, PHILOX_KEY_STEPS = (0xD2511F53, 0xCD9E8D57), (0x9E3779B9, 0xBB67AE85)


def _power(base: Any, exponent: Any) -> Any:
    if base.dtype.kind == "f":
        return np.power(base, exponent)
    negative = exponent < 0
    result = np.power(base, np.where(negative, exponent & 1, exponent))
    return np.where(negative & (np.abs(base) != 1), 0, result)


def _modulo(dividend: Any, divisor: Any) -> Any:
    result = np.remainder(dividend, divisor)
    if dividend.dtype.kind != "f":
        return result
    return np.where(result == 0, np.copysign(0, dividend), result)  # PyTorch's zero, not NumPy's


def _philox(seed: Any, position: Any, stream: int, draw: int) -> Any:
    def halves(wide: Any) -> tuple[Any, Any]:
        return wide.astype(np.uint32), (wide >> 32).astype(np.uint32)

    key, words = halves(seed), (*halves(position >> 2), np.uint32(stream), np.uint32(draw))
    for _ in range(PHILOX_ROUNDS):
        (low0, high0), (low1, high1) = (
            halves(word * np.uint64(factor)) for word, factor in zip(words[::2], PHILOX_MULTIPLIERS)
        )
        words = high1 ^ words[1] ^ key[0], low1, high0 ^ words[3] ^ key[1], low0
        key = key[0] + np.uint32(PHILOX_KEY_STEPS[0]), key[1] + np.uint32(PHILOX_KEY_STEPS[1])
    return np.choose(position & 3, words)


_ELEMENTWISE: dict[Prim, Callable[..., Any]] = {
    Prim.PRODUCT: lambda *factors: reduce(np.multiply, factors),
    Prim.NEGATIVE: lambda x: x < 0,
    Prim.ADD: np.add,
    Prim.SUB: np.subtract,
    Prim.MUL: np.multiply,
    Prim.DIV: lambda a, b: a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b,
    Prim.REM: np.fmod,
    Prim.FLOORDIV: np.floor_divide,
    Prim.MOD: _modulo,
    Prim.NEG: np.negative,
    Prim.ABS: np.abs,
    Prim.MAX: np.maximum,
    Prim.MIN: np.minimum,
    Prim.SHL: np.left_shift,
    Prim.SHR: np.right_shift,
    Prim.BIT_AND: np.bitwise_and,
    Prim.BIT_OR: np.bitwise_or,
    Prim.BIT_XOR: np.bitwise_xor,
    Prim.BIT_NOT: np.invert,
    Prim.LT: np.less,
    Prim.LE: np.less_equal,
    Prim.EQ: np.equal,
    Prim.NE: np.not_equal,
    Prim.AND: np.logical_and,
    Prim.OR: np.logical_or,
    Prim.NOT: np.logical_not,
    Prim.WHERE: np.where,
    Prim.EXP: np.exp,
    Prim.EXP2: np.exp2,
    Prim.EXPM1: np.expm1,
    Prim.LOG: np.log,
    Prim.LOG2: np.log2,
    Prim.LOG1P: np.log1p,
    Prim.SQRT: np.sqrt,
    Prim.QUICK_RECIPROCAL: lambda x: 1 / x,
    Prim.RSQRT: lambda x: 1 / np.sqrt(x),
    Prim.POW: _power,
    Prim.SIN: np.sin,
    Prim.COS: np.cos,
    Prim.TAN: np.tan,
    Prim.TANH: np.tanh,
    Prim.ERF: np.vectorize(math.erf, otypes=[float]),
    Prim.ATAN2: np.arctan2,
    Prim.FLOOR: np.floor,
    Prim.CEIL: np.ceil,
    Prim.RINT: np.rint,
}
COMPUTABLE = frozenset({*_ELEMENTWISE, Prim.POLY, Prim.CAST, Prim.BITCAST})


def convert(values: Any, dtype: DType) -> Any:
    values = np.asarray(values)
    if dtype.is_narrow and values.dtype != dtype.numpy:
        values = values.astype(FLOAT32.numpy)
    elif dtype.is_integer and values.dtype.kind == "f" and dtype.bits < 64:
        values = values.astype(INT64.numpy)  # so that a narrow integer wraps, as in PyTorch
    return values.astype(dtype.numpy, copy=False)


def bfloat16_bits(value: float) -> int:
    """As `convert` rounds it, but without ml_dtypes, whose import can take most of a second."""
    with np.errstate(over="ignore"):
        bits = int(np.float32(value).view(np.uint32))
    return bits >> 16 | 0x40 if math.isnan(value) else (bits + 0x7FFF + (bits >> 16 & 1)) >> 16


def compute(op: Prim, dtype: DType, attr: Any, args: Sequence[Any]) -> Any:
    """Applies a primitive to arrays. The caller silences NumPy's floating-point warnings."""
    if op is Prim.CAST:
        return convert(args[0], dtype)
    if op is Prim.BITCAST:
        return np.asarray(args[0]).view(dtype.numpy)
    if op is Prim.PHILOX:
        return _philox(args[0], args[1], *attr)
    if op is Prim.POLY:
        *coefficients, constant = (np.int64(INT64.wrapped(number)) for number in (*attr[0], attr[1]))
        return sum((c * arg for c, arg in zip(coefficients, args)), constant)
    if op in TRANSCENDENTALS and dtype.is_float:
        args = [np.asarray(arg, np.float64) for arg in args]
    return np.asarray(_ELEMENTWISE[op](*args)).astype(dtype.numpy, copy=False)
