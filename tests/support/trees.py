"""Random integer expressions, each with its values worked out apart from the IR."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from hypothesis import strategies as st

from ricci.ir import ops
from ricci.ir.expr import Expr
from ricci.ir.prims import Prim

RANGES = {"i": (0, 11), "j": (0, 3), "k": (-5, 6), "n": (1, 5)}
SYMBOLS = {name: ops.counter(Prim.VALUE, name, *bounds) for name, bounds in RANGES.items()}
_GRIDS = np.meshgrid(*(np.arange(low, high + 1) for low, high in RANGES.values()))
POINTS = {symbol: grid.ravel() for symbol, grid in zip(SYMBOLS.values(), _GRIDS)}

Tree = Any  # a number, a symbol's name, or (operation, *trees)

_OPERATIONS: dict[str, tuple[Callable[..., Expr], Callable[..., Any]]] = {
    **{name: (getattr(operator, name),) * 2 for name in ("add", "sub", "mul", "floordiv", "mod", "abs")},
    **{name: (getattr(operator, name),) * 2 for name in ("lt", "le")},
    "eq": (ops.equal, np.equal),
    "ne": (ops.unequal, np.not_equal),
    "min": (ops.minimum, np.minimum),
    "max": (ops.maximum, np.maximum),
    "where": (ops.where, np.where),
}
COMPARISONS = st.sampled_from(["lt", "le", "eq", "ne"])
_FACTORS = st.sampled_from([2, 3, 4, 4, 6, 8, 12, 16, 1, -1, -2, -4])


def _grown(trees: st.SearchStrategy[Tree]) -> st.SearchStrategy[Tree]:
    divisions = st.sampled_from(["floordiv", "mod"])
    return st.one_of(
        st.tuples(divisions, trees, _FACTORS),
        st.tuples(st.just("add"), st.tuples(st.just("mul"), trees, _FACTORS), trees),
        st.tuples(st.sampled_from(["add", "sub", "mul", "min", "max"]), trees, trees),
        st.tuples(divisions, trees, st.sampled_from(["n", ("sub", 0, "n"), ("add", "i", 12)])),
        st.tuples(st.just("abs"), trees),
        st.tuples(st.just("where"), st.tuples(COMPARISONS, trees, trees), trees, trees),
    )


TREES = st.recursive(st.sampled_from(list(RANGES)) | st.integers(-9, 20), _grown, max_leaves=8)


def built(tree: Tree) -> Expr:
    if isinstance(tree, tuple):
        return _OPERATIONS[tree[0]][0](*map(built, tree[1:]))
    return SYMBOLS[tree] if isinstance(tree, str) else ops.const(tree)


def brute_force(tree: Tree) -> Any:
    """Its value at each of POINTS."""
    if isinstance(tree, tuple):
        return _OPERATIONS[tree[0]][1](*map(brute_force, tree[1:]))
    return POINTS[SYMBOLS[tree]] if isinstance(tree, str) else np.full(_GRIDS[0].size, tree)
