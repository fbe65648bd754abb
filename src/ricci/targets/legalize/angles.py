"""float32 sine, cosine and tangent as vector polynomials. The C library amends the rare huge angle.

The reduction needs a fused multiply-add. The coefficients are minimax fits, lowest degree first.
"""

import math

from ricci.ir import kernel, ops
from ricci.ir.dtypes import FLOAT32, UINT32
from ricci.ir.expr import Expr, Rewriter, node
from ricci.ir.prims import Prim
from ricci.targets.legalize.elementary import horner

_LARGEST = 2.0**20  # beyond it, a float32 product picks the quarter turn too roughly
_ROUNDER = 1.5 * 2**23  # adding this rounds to an integer, and leaves it in the low bits
_QUARTER_TURN = (1.5707963705062866, -4.371138828673793e-08, -1.7151245100058819e-15)  # in sum, pi / 2
_SINE = (-0.1666665, 0.008331832, -0.00019472511)  # (sin(r) / r - 1) / r^2, in r^2
_COSINE = (1, -0.5, 0.0416666, -0.0013886051, 2.4327936e-05)  # in r^2


def estimate_angles(body: kernel.Body) -> kernel.Body:
    return kernel.map_exprs(body, Rewriter(_estimated))


def _estimated(old: Expr, new: Expr) -> Expr:
    if new.op not in (Prim.SIN, Prim.COS, Prim.TAN) or new.dtype is not FLOAT32:
        return new
    (x,) = new.args
    turns, r = _quarter_turns(abs(x))
    sine, cosine = r + r * (r * r) * horner(r * r, _SINE), horner(r * r, _COSINE)
    is_even, sign = ops.equal(turns & 1, 0), ops.bitcast(x, UINT32)
    along, across = ops.where(is_even, sine, cosine), ops.where(is_even, cosine, sine)
    value, flip = {
        Prim.SIN: (along, (turns << 30) ^ sign),
        Prim.COS: (across, (turns + 1) << 30),
        Prim.TAN: (along / across, (turns << 31) ^ sign),
    }[new.op]
    estimate = ops.bitcast(ops.bitcast(value, UINT32) ^ (flip & 0x80000000), FLOAT32)
    return node(Prim.AMEND, FLOAT32, (estimate, x, abs(x) > _LARGEST), new.op)


def _quarter_turns(x: Expr) -> tuple[Expr, Expr]:
    """Bits that end in n, and r, with x = n pi / 2 + r."""
    rounded, rest = ops.apply(Prim.FMA, x, 2 / math.pi, _ROUNDER), x
    for part in _QUARTER_TURN:
        rest = ops.apply(Prim.FMA, rounded - _ROUNDER, -part, rest)
    return ops.bitcast(rounded, UINT32), rest
