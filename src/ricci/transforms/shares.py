"""Shares the columns of a group out among blocks, where its rows are too few to fill a device."""

from dataclasses import dataclass, replace
from itertools import count

from ricci.ir import ops
from ricci.ir.expr import Expr, substitute
from ricci.ir.tensor import Reduce, Scan, Statement, Tensor, Write, own_indices, tensor_over
from ricci.transforms.fusion import SHARE, Group
from ricci.transforms.partial_results import in_two_steps
from ricci.transforms.streams import proper

_SPAN_UNIT = 32  # so that each share of a scan starts on a cache line, as its row does


@dataclass(frozen=True)
class Split:
    group: Group  # the one whose blocks take shares
    earlier: tuple[Group, ...] = ()
    rest: tuple[Statement, ...] = ()

    @property
    def results(self) -> list[Tensor]:
        return [result for group in (*self.earlier, self.group) for result in group.results]


def split(group: Group, shares: int) -> Split:
    if shares == 1:
        return Split(group)
    # A merge may be split in its turn, and its axis of shares must stay apart from the new one.
    taken = {axis.attr.name for statement in group.statements for axis in statement.domain}
    share = ops.axis(next(name for i in count() if (name := SHARE + "'" * i) not in taken), ops.const(shares))
    return (_split_scan if group.scans else _split_reductions)(replace(group, share=share), share)


def _split_reductions(group: Group, share: Expr) -> Split:
    """The group makes partial results of its outermost reductions, and the rest starts with their merges."""
    first: list[Statement] = []
    merges: list[Statement] = []
    rest: list[Statement] = []
    pending: set[Tensor] = set()
    for statement in group.statements:
        if isinstance(statement, Write) or not pending.isdisjoint(statement.sources):  # or each share writes
            rest.append(statement)
        elif isinstance(statement, Reduce) and group.is_outermost(statement):
            partial, merge = in_two_steps(statement, (share,))
            first.append(partial)
            merges.append(merge)
        else:
            first.append(statement)
            continue
        pending.update(statement.results)
    return Split(replace(group, statements=tuple(first)), rest=(*merges, *rest))


def span_of(along: Expr, shares: int) -> Expr:
    """The terms in each share of a scan. The last shares may have fewer, or none."""
    return ops.ceil_divide(ops.extent(along), shares * _SPAN_UNIT) * _SPAN_UNIT


def _split_scan(group: Group, share: Expr) -> Split:
    """Totals of the shares, and a scan of those, give each share its start. No share needs the last total."""
    scan, *epilogue = group.statements
    assert isinstance(scan, Scan)
    shares, monoid = ops.extent(share).attr, scan.monoid
    part = ops.axis(share.attr.name, ops.const(shares - 1))
    within = ops.axis(f"{scan.along.attr.name}.within", span_of(scan.along, shares))
    axes = (part, *group.rows)
    place = own_indices([part])[0] * ops.extent(within) + within
    terms = tuple(substitute(value, {scan.along: place}) for value in scan.values)
    terms = monoid.masked(terms, place < ops.extent(scan.along))
    totals = tuple(tensor_over(f"{result.name}.totals", result.dtype, axes) for result in scan.results)
    earlier = [
        Group(
            (Reduce(totals, axes, terms, (within,), monoid, origins=scan.origins),), proper(axes), (within,)
        )
    ]
    if shares > 2:
        terms = tuple(total.read(axes) for total in totals)
        totals = tuple(tensor_over(f"{result.name}.starts", result.dtype, axes) for result in scan.results)
        earlier.append(
            Group((Scan(totals, axes, terms, part, monoid, origins=scan.origins),), group.rows, (part,))
        )
    start = monoid.masked(tuple(total.read((share - 1, *group.rows)) for total in totals), share > 0)
    start = monoid.combine(scan.start, start) if scan.start else start
    return Split(replace(group, statements=(replace(scan, start=start), *epilogue)), tuple(earlier))
