"""A fused group with its names taken out, which shows that those of repeated layers are equal."""

import re
from collections.abc import Container, Hashable, Sequence
from dataclasses import fields, is_dataclass
from functools import cache
from typing import Any

from ricci.ir import index, ops
from ricci.ir.dtypes import DType
from ricci.ir.expr import Expr, node, walk
from ricci.ir.monoids import Monoid
from ricci.ir.prims import Prim
from ricci.ir.tensor import Fault, Tensor
from ricci.schedules.cut_loops import CUT_SHORT, may_loop_long
from ricci.transforms.fusion import Group


class Form:
    """Groups of equal forms can run the same kernel, each on its own `tensors`."""

    def __init__(
        self, group: Group, stored: Container[Tensor], facts: tuple[Expr, ...], faults: Sequence[Fault]
    ) -> None:
        """`faults` holds every one that the group may report, at the place that gives it its number."""
        self.group, self.facts, self.faults = group, facts, faults
        self.stored = {result for result in group.results if result in stored}
        numbering = _Numbering(group, faults)
        nameless = numbering.nameless(group)
        self.tensors, self._axes = list(numbering.tensors), numbering.axes
        described = tuple(
            (t.dtype, t.shape, t.layout, t.aligned, numbering.tensors[t.storage], t in self.stored)
            for t in self.tensors
        )
        # The number of that fault, or 0 if its kernel need not report it.
        self.cut_short = faults.index(CUT_SHORT) + 1 if may_loop_long(group) and CUT_SHORT in faults else 0
        self._key = nameless, described, facts, self.cut_short
        self._hash = hash(self._key)

    def __reduce__(self) -> tuple[Any, ...]:
        return Form, (self.group, self.stored, self.facts, self.faults)  # hashes differ between processes

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Form) and self._key == other._key

    def reworded(self, text: str, original: "Form") -> str:
        """A remark on an equal form, with this one's names for the tensors and the axes."""
        names = {old.attr.name: new.attr.name for old, new in zip(original._axes, self._axes)}
        names |= {f"`{old.name}`": f"`{new.name}`" for old, new in zip(original.tensors, self.tensors)}
        return re.sub(r"`.*?`|\w+", lambda word: names.get(word[0], word[0]), text)


class _Numbering:
    """Axes and tensors are numbered as they appear."""

    def __init__(self, group: Group, faults: Sequence[Fault]) -> None:
        self.faults, self.tensors = faults, dict[Tensor, int]()
        self.axes = list(dict.fromkeys(axis for statement in group.statements for axis in statement.domain))
        self.exprs = {axis: ops.axis(str(n), ops.extent(axis)) for n, axis in enumerate(self.axes)}

    def nameless(self, value: Any) -> Hashable:
        if isinstance(value, Expr):
            if value not in self.exprs:
                for expr in walk([value], self.exprs):
                    self.exprs[expr] = self._node(expr)
            return self.exprs[value]
        if isinstance(value, tuple | frozenset):
            return type(value)(map(self.nameless, value))
        if isinstance(value, Tensor):
            self.tensors.setdefault(value.storage, len(self.tensors))
            return self.tensors.setdefault(value, len(self.tensors))
        kind: type = type(value)
        parts = _parts(kind)
        return (kind, *[self.nameless(getattr(value, name)) for name in parts]) if parts else value

    def _node(self, expr: Expr) -> Expr:
        """Only a key, so nothing is simplified. But names decide the order of terms and of factors."""
        if not expr.args and expr.op is not Prim.READ:
            return expr
        args, attr = [self.exprs[arg] for arg in expr.args], expr.attr
        match expr.op:
            case Prim.POLY:
                return index.polynomial(dict(zip(args, attr[0])), attr[1])
            case Prim.PRODUCT:
                args.sort(key=lambda factor: factor.order)
            case Prim.READ:
                attr = self.nameless(attr)
            case Prim.CHECK:
                attr = self.faults.index(attr) if attr in self.faults else None
        return node(expr.op, expr.dtype, tuple(args), attr)


@cache
def _parts(kind: type) -> tuple[str, ...]:
    """The fields of a group, a statement or the like that bear on its kernel. Other values have no parts."""
    if not is_dataclass(kind) or issubclass(kind, Monoid | DType):
        return ()
    return tuple(field.name for field in fields(kind) if field.name != "origins")
