"""Lets a group of rows take in the sums down its columns, as in the gradient of a norm and of its weights.

The two then read their arrays once.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

from ricci.ir import ops
from ricci.ir.expr import Expr, Rewriter
from ricci.ir.monoids import SUM
from ricci.ir.prims import Prim
from ricci.ir.tensor import Map, Reduce, Tensor, Write, own_indices, volume
from ricci.transforms.fusion import Group

_FEWEST_ROWS, _SHORTEST_ROW = 1024, 256  # to fill a device with blocks, and a block with threads


def absorb_column_sums(groups: list[Group], longest_row: int) -> list[Group]:
    """`longest_row` is the most columns for which a block can keep sums."""
    placed = dict(enumerate(groups))
    hosts: defaultdict[Tensor, set[int]] = defaultdict(set)  # the groups that read it, and could keep sums
    for place, group in placed.items():
        for source in _sources(group) if _can_keep_sums(group, longest_row) else ():
            hosts[source].add(place)
    for here in range(len(groups)):
        sources = _sources(placed[here]) if _only_sums(placed[here]) else ()
        for there in sorted({place for source in sources for place in hosts[source] if place in placed}):
            if joined := _joined(placed, here, there):
                placed[there] = joined
                if writes := placed[here].writes:  # they stay, since the rows may read what they replace
                    placed[here] = Group(tuple(writes), placed[here].rows)
                else:
                    del placed[here]
                for source in sources:
                    hosts[source].add(there)
                break
    return list(placed.values())


def _sources(group: Group) -> set[Tensor]:
    return {source for statement in group.statements for source in statement.sources}


def _only_sums(group: Group) -> bool:
    """With maps of their results."""
    results = set(group.results)
    return bool(
        group.rows and group.columns and group.is_plain and not group.sides and not group.sums_columns
    ) and all(
        s.monoid is SUM and results.isdisjoint(s.sources)
        if isinstance(s, Reduce)
        else set(s.axes) <= set(group.rows)
        for s in group.statements
    )


def _can_keep_sums(group: Group, longest_row: int) -> bool:
    columns = volume(group.columns)
    is_wide = columns.high <= longest_row and ops.hint(columns) >= _SHORTEST_ROW
    is_plain = group.is_plain and not (group.sides or group.writes)
    return is_wide and is_plain and ops.hint(volume(group.rows)) >= _FEWEST_ROWS


def _renaming(rows: Group, sums: Group) -> dict[Expr, Expr] | None:
    """From an array that both read whole, and whose lines are the rows."""
    theirs = {read.attr: read for statement in rows.statements for read in statement.reads}
    for read in (read for statement in sums.statements for read in statement.reads if read.attr in theirs):
        pairs = {a: b for a, b in zip(read.args, theirs[read.attr].args) if a.op is b.op is Prim.AXIS}
        is_crossed = [set(map(pairs.get, axes)) for axes in (sums.rows, sums.columns)] == [
            set(rows.columns),
            set(rows.rows),
        ]
        is_dense = any(
            pairs.get(i) in rows.columns for i, step in zip(read.args, read.attr.strides) if step is ops.ONE
        )
        if (
            is_crossed
            and is_dense
            and len(pairs) == len(rows.rows + rows.columns)
            and all(ops.extent(a) is ops.extent(b) for a, b in pairs.items())
        ):
            return pairs
    return None


def _joined(groups: Mapping[int, Group], here: int, there: int) -> Group | None:
    """The sums move from here to there, where the rows stand."""
    sums, rows = groups[here], groups[there]
    if rows is sums or (renaming := _renaming(rows, sums)) is None:
        return None
    passed = [groups[place] for place in range(here + 1, there) if place in groups]
    overwritten = {write.target for group in passed for write in group.writes}
    if (sums.writes and there > here) or not overwritten.isdisjoint(_sources(sums)):
        return None
    moved = [s.mapped(Rewriter(known=renaming)) for s in sums.statements if not isinstance(s, Write)]
    waiting = {t for place in range(here + 1, there + 1) if place in groups for t in _sources(groups[place])}
    unready = {t for place in range(there + 1, here) if place in groups for t in groups[place].results}
    own = {result: result.read(own_indices(s.axes)) for s in rows.statements for result in s.results}
    for statement in moved:
        for read in statement.reads:
            is_at_hand = read is own.get(read.attr, read) and not (
                read.attr in own and (isinstance(statement, Map) or rows.sums_columns)
            )
            if read.attr in unready or not is_at_hand:
                return None
    if not waiting.isdisjoint(sums.results):
        return None
    return replace(rows, statements=(*rows.statements, *moved), sums_columns=True)
