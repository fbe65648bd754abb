"""What autocast does to an op: one with a matrix product takes its floats narrow, as `F.linear` does."""

import ast
from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import Any

import torch

from ricci.notation.script import Script
from ricci.notation.syntax import REDUCTIONS, Assignment, in_text_order, is_axis_name
from ricci.runtime.arrays.tensors import autocast_type
from ricci.runtime.scripts.derived import DerivedScript

_ELIGIBLE = (torch.float32, torch.float16, torch.bfloat16)


def casts(script: Script, args: Sequence[Any]) -> dict[int, torch.dtype]:
    """The type for each argument that must change. A gradient follows its op, and a write its target."""
    if not torch._C._is_any_autocast_enabled() or isinstance(script, DerivedScript) or script.written:
        return {}
    multiplies, found = any(map(_is_matrix_product, script.statements)), {}
    for position, (parameter, value) in enumerate(zip(script.parameters.values(), args)):
        if not (isinstance(value, torch.Tensor) and value.dtype in _ELIGIBLE) or value.is_meta:
            continue
        if (narrow := autocast_type(value.device.type)) is None:
            continue
        if parameter.declaration:
            wanted = getattr(torch, parameter.declaration.dtype.name)
        else:
            wanted = narrow if multiplies else value.dtype
        if wanted is not value.dtype and wanted in _ELIGIBLE:
            found[position] = wanted
    return found


def _is_matrix_product(statement: Assignment) -> bool:
    """Judged by the text, so that no type depends on a size."""
    if statement.writes or REDUCTIONS.get(statement.operator) != "sum":
        return False
    kept = _axes(statement.left)
    sides = {axes & kept for axes in map(_axes, _factors(statement.right)) if axes - kept}
    return any(a and b for a, b in combinations(sides, 2))


def _factors(term: ast.expr) -> Iterator[ast.expr]:
    match term:
        case ast.BinOp(left, ast.Mult(), right):
            yield from _factors(left)
            yield from _factors(right)
        case ast.BinOp(inner, ast.Div(), _) | ast.Call(ast.Attribute(inner, "when")):
            yield from _factors(inner)
        case _:
            yield term


def _axes(term: ast.expr) -> frozenset[str]:
    """Those along which it reads tensors."""
    indices = in_text_order(*(read.slice for read in ast.walk(term) if isinstance(read, ast.Subscript)))
    return frozenset(node.id for node in indices if isinstance(node, ast.Name) and is_axis_name(node.id))
