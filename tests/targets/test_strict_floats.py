"""Division on a driver like NVIDIA's: `fma` is fused, and a quotient is a product with a rough reciprocal."""

import numpy as np
import pytest

from ricci.ir import meaning, ops
from ricci.ir.dtypes import FLOAT32, UINT32
from ricci.ir.expr import Rewriter, node
from ricci.ir.interpreter import evaluate
from ricci.ir.prims import Prim
from ricci.targets.legalize import strict_floats
from ricci.targets.legalize.constants import HIDDEN_ZERO


@pytest.fixture
def divide(monkeypatch):
    compute = meaning.compute

    def roughly(op, dtype, attr, args):
        if op is Prim.DIV:
            reciprocal = 1 / args[1]
            return args[0] * (reciprocal * np.float32(1 - 2**-24))
        if op is Prim.FMA:
            return (args[0].astype(float) * args[1] + args[2]).astype(np.float32)
        return compute(op, dtype, attr, args)

    monkeypatch.setattr(meaning, "compute", roughly)
    a, b = (ops.symbol(Prim.VALUE, name, FLOAT32) for name in "ab")
    zero = ops.symbol(Prim.VALUE, "zero", UINT32)
    refined = strict_floats._refined(node(Prim.DIV, FLOAT32, (a, b)))
    refined = Rewriter(lambda old, new: zero if old is HIDDEN_ZERO else new)(refined)
    return lambda x, y: evaluate([refined], {a: x, b: y, zero: 0})[0]


def test_quotients_are_rounded_rightly(divide):
    a, b = np.random.default_rng(0).normal(size=(2, 10_000)).astype(np.float32)
    assert (divide(a, a) == 1).all()
    assert (divide(a, b) == a / b).mean() > 0.999


def test_zeros_infinities_and_nan_are_kept(divide):
    a, b = np.meshgrid(*[np.float32([0.0, -0.0, 1, -3, np.inf, -np.inf, np.nan])] * 2)
    with np.errstate(all="ignore"):
        found, expected = divide(a, b), a / b
    np.testing.assert_array_equal(found, expected)
    assert (np.signbit(found) == np.signbit(expected))[expected == 0].all()
