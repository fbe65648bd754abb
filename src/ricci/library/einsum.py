"""Einstein summation over any semiring."""

import re
from collections import Counter
from functools import lru_cache
from typing import Any

from ricci.errors import ArgumentError, ArgumentTypeError
from ricci.ir.dtypes import BOOL
from ricci.library.network import Axes, Contraction, contraction
from ricci.library.operands import Operand, unpack
from ricci.library.semirings import AND_OR, SUM_PRODUCT, Semiring, semiring_named
from ricci.notation.characters import remark_on
from ricci.torch_hooks import traced_as_library_call

_ELLIPSIS = "..."


@traced_as_library_call
def einsum(spec: str, *operands: Any, semiring: str = "sumproduct", target: str | None = None) -> Any:
    """`numpy.einsum`, with the sum and the product of a semiring, in opt_einsum's order.

    Args:
        spec: Subscripts such as ``"ij,jk->ik"``. They may repeat an index, hold ``...``, or omit the output.
        operands: NumPy, torch or DLPack arrays; for ``counting``, (values, counts) pairs of them.
        semiring: ``sumproduct``, ``maxplus``, ``minplus``, ``maxmul``, ``andor``, ``logsumexp`` or
            ``counting``.
        target: Where to run. The default is where the operands live.
    """
    if not isinstance(spec, str):
        raise ArgumentTypeError(f"einsum takes subscripts first, as in 'ij,jk', not {type(spec).__name__}")
    algebra = semiring_named(semiring)
    described, arrays = unpack(algebra, {f"x{i}": x for i, x in enumerate(operands)}, target)
    return _plan(spec, described, algebra, target)(arrays)


@lru_cache(1024)
def _plan(spec: str, operands: tuple[Operand, ...], semiring: Semiring, target: str | None) -> Contraction:
    if semiring is SUM_PRODUCT and all(operand.dtype is BOOL for operand in operands):
        semiring = AND_OR  # as in NumPy
    try:
        labels = _labels(spec, operands)
    except ArgumentError as error:  # any character may be a subscript, as in opt_einsum
        raise ArgumentError(f"{error}.{remark_on(spec)}" if remark_on(spec) else str(error)) from None
    return contraction(semiring, operands, *labels, target)


def _labels(spec: str, operands: tuple[Operand, ...]) -> tuple[list[Axes], Axes]:
    """Axes are numbered as they appear, so that specs which differ only in their letters share an op."""
    left, arrow, right = "".join(spec.split()).partition("->")
    inputs = [_subscripts(spec, text) for text in left.split(",")]
    if len(inputs) != len(operands):
        raise ArgumentError(f"{spec!r} has subscripts for {len(inputs)} operands, but got {len(operands)}")
    uses = Counter(letter for subscripts in inputs for letter in subscripts if letter != _ELLIPSIS)
    output = _subscripts(spec, right) if arrow else [_ELLIPSIS, *sorted(i for i in uses if uses[i] == 1)]
    for letter in output:
        if output.count(letter) > 1 or (letter != _ELLIPSIS and letter not in uses):
            problem = "twice" if letter in uses else "but in no operand"
            raise ArgumentError(f"in {spec!r}, `{letter}` is in the output {problem}")
    names = {letter: f"I{number}" for number, letter in enumerate(uses)}

    def axes(subscripts: list[str], hidden: int) -> Axes:
        batch = [f"B{place}" for place in reversed(range(hidden))]
        return tuple(axis for s in subscripts for axis in (batch if s == _ELLIPSIS else [names[s]]))

    hidden = list(map(_hidden_rank, inputs, operands))
    labels = list(map(axes, inputs, hidden))
    for operand, own in zip(operands, labels):
        if len(set(zip(own, operand.shape))) > len(set(own)):
            raise ArgumentError(f"in {spec!r}, a repeated index needs equal sizes, but {operand}")
    return labels, axes(output, max(hidden))


def _subscripts(spec: str, text: str) -> list[str]:
    found: list[str] = re.findall(r"\.\.\.|.", text)
    for subscript in found:
        if subscript != _ELLIPSIS and subscript.isascii() and not subscript.isalpha():
            raise ArgumentError(f"in {spec!r}, `{subscript}` is neither a letter nor part of `...` or `->`")
    if found.count(_ELLIPSIS) > 1:
        raise ArgumentError(f"in {spec!r}, `{text}` has more than one `...`")
    return found


def _hidden_rank(subscripts: list[str], operand: Operand) -> int:
    """How many dimensions the ellipsis stands for."""
    hidden = len(operand.shape) - sum(subscript != _ELLIPSIS for subscript in subscripts)
    if hidden < 0 or (hidden and _ELLIPSIS not in subscripts):
        raise ArgumentError(f"the subscripts `{''.join(subscripts)}` do not fit the rank: {operand}")
    return hidden
