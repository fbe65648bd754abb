"""Spells out the rounds of Philox, once a schedule has shown which positions a worker holds.

Four neighbouring positions have one counter. On a thread they share its rounds, as equal expressions
do. In a vector they are the four words of its state, so no lane repeats the work of another.
"""

from collections.abc import Sequence

from ricci.ir import index, kernel, ops
from ricci.ir.dtypes import UINT32, UINT64
from ricci.ir.expr import Expr, Rewriter, node
from ricci.ir.meaning import PHILOX_KEY_STEPS, PHILOX_MULTIPLIERS, PHILOX_ROUNDS
from ricci.ir.prims import Prim
from ricci.targets.dialect import Dialect
from ricci.targets.legalize.lanes import pack

_ZERO = ops.const(0, UINT32)


def expand_philox(body: kernel.Body, dialect: Dialect) -> kernel.Body:
    if not any(expr.op is Prim.PHILOX for expr in kernel.nodes(body)):
        return body
    return kernel.map_exprs(
        body, Rewriter(lambda _, new: _word(new, dialect) if new.op is Prim.PHILOX else new)
    )


def _word(call: Expr, dialect: Dialect) -> Expr:
    (seed, position), lanes = call.args, call.lanes
    key = _halves(ops.cast(seed, UINT64))
    counter = [ops.cast(part, UINT32) for part in (position // 4, position // 2**34)]
    counter += [ops.const(number, UINT32) for number in call.attr]
    has_pairs = (
        lanes > 1 and dialect.instruction(_paired_products(ops.splat(_ZERO, lanes), _ZERO)) is not None
    )
    start = position - ops.lane(lanes)
    if has_pairs and lanes >= 4 and seed.lanes == start.lanes == 1 and index.known_factor(start) % 4 == 0:
        return _rounds_across_lanes(_chosen(counter, position % 4), key)
    return _chosen(_rounds(counter, key, has_pairs), position % 4)


def _halves(wide: Expr) -> tuple[Expr, Expr]:
    return ops.cast(wide, UINT32), ops.cast(wide >> 32, UINT32)


def _chosen(words: Sequence[Expr], number: Expr) -> Expr:
    a, b, c, d = words
    return ops.where(number < 2, ops.where(number < 1, a, b), ops.where(number < 3, c, d))


def _rounds(words: Sequence[Expr], key: Sequence[Expr], has_pairs: bool) -> Sequence[Expr]:
    for done in range(PHILOX_ROUNDS):
        k0, k1 = (part + done * step for part, step in zip(key, PHILOX_KEY_STEPS))
        (low0, high0), (low1, high1) = (
            _product(word, factor, has_pairs) for word, factor in zip(words[::2], PHILOX_MULTIPLIERS)
        )
        words = high1 ^ (words[1] ^ k0), low1, high0 ^ (words[3] ^ k1), low0
    return words


def _product(word: Expr, factor: int, has_pairs: bool) -> tuple[Expr, Expr]:
    """Its low half, and its high one."""
    if word.lanes == 1 or not has_pairs:
        return _halves(ops.cast(word, UINT64) * factor)
    even, odd = (
        _paired_products(w, ops.const(factor, UINT32)) for w in (word, _shuffled(word, word, [1, 1]))
    )
    return _shuffled(even, odd, [0, word.lanes]), _shuffled(even, odd, [1, word.lanes + 1])


def _rounds_across_lanes(state: Expr, key: Sequence[Expr]) -> Expr:
    def in_even_lanes(first: Expr, second: Expr) -> Expr:
        return pack([first, _ZERO, second, _ZERO] * (state.lanes // 4))

    factors, steps = (
        in_even_lanes(*(ops.const(number, UINT32) for number in pair))
        for pair in (PHILOX_MULTIPLIERS, PHILOX_KEY_STEPS)
    )
    keys = in_even_lanes(*key)
    for _ in range(PHILOX_ROUNDS):
        products = _paired_products(state, factors)
        odd_words = _shuffled(state, _ZERO, [1, state.lanes])
        state, keys = _shuffled(products, products, [3, 2, 1, 0]) ^ (odd_words ^ keys), keys + steps
    return state


def _paired_products(a: Expr, b: Expr) -> Expr:
    return node(Prim.MULTIPLY_PAIRS, UINT32, (a, b))


def _shuffled(a: Expr, b: Expr, pattern: Sequence[int]) -> Expr:
    """The pattern gives the first lanes, and is repeated further along."""
    order = tuple(first + lane for first in range(0, a.lanes, len(pattern)) for lane in pattern)
    return node(Prim.SHUFFLE, UINT32, (a, b), order)
