"""Groups statements into kernels.

A group runs over rows, and within each row over columns, which its reductions reduce. A statement
joins a group if it runs over those same axes and reads the group's results only at its own point.
A stream starts as a group of all its reductions, and only maps of their results join it.
A scan starts a group too, whose one column is the axis that it runs along.
A recurrence starts a group that is one of its steps. A short reduction of its state may join it.
Only maps of its results join a ragged reduction.
A pointwise write joins as a map of the rows does, once every other group has read what it replaces.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ricci.ir import ops
from ricci.ir.expr import Expr, Rewriter, walk
from ricci.ir.prims import Prim
from ricci.ir.tensor import Map, Ragged, Recur, Reduce, Scan, Statement, Tensor, Write, volume
from ricci.transforms.histories import History
from ricci.transforms.sides import SideFinder, Sides, find_sides
from ricci.transforms.streams import Readers, Stream, find_streams, proper

_LARGEST_GROUP = 600  # nodes
_MOST_STATEMENTS = 16
_MOST_CONTRACTIONS = 3  # each needs its own tile of registers
_GROUPS_TRIED = 8
_LARGEST_REDUCED_STATE = 256  # elements, which one team must then keep
SHARE = "share"  # no user's axis has a small letter first


@dataclass(frozen=True)
class Group:
    statements: tuple[Statement, ...]  # in terms of the group's axes
    rows: tuple[Expr, ...]
    columns: tuple[Expr, ...] = ()
    sides: Sides | None = None  # if it is a contraction
    folds_right: bool = False  # whether a further reduction then consumes the contraction's right side
    share: Expr | None = None  # each point of this axis reduces some of the terms; the schedule picks which
    stream: Stream | None = None  # if those further reductions include products
    sums_columns: bool = False  # whether some of its reductions run down the columns, over all the rows
    steps: Expr | None = None  # the axis of a recurrence, which is neither a row nor a column

    def runs_down(self, statement: Reduce) -> bool:
        return set(statement.reduced) == set(self.rows)

    def is_outermost(self, statement: Reduce) -> bool:
        if self.sums_columns:
            return self.runs_down(statement)
        return self.folds_right != (set(statement.reduced) == set(self.columns))

    @property
    def scans(self) -> bool:
        return isinstance(self.statements[0], Scan)

    @property
    def history(self) -> History | None:
        return None if self.steps is None else History.of(self.statements, self.steps, self.rows)

    @property
    def is_plain(self) -> bool:
        """Whether each row is swept whole, and in any order."""
        return self.steps is None and not isinstance(self.statements[0], Scan | Ragged)

    @property
    def width(self) -> tuple[Expr, ...]:
        return self.stream.width if self.stream else ()

    @property
    def results(self) -> list[Tensor]:
        return [result for statement in self.statements for result in statement.results]

    @property
    def writes(self) -> list[Write]:
        return [statement for statement in self.statements if isinstance(statement, Write)]


def fuse(
    statements: Sequence[Statement], readers: Readers, kept: set[Tensor], sides_of: SideFinder
) -> list[Group]:
    groups: list[Group] = []
    home: dict[Tensor, int] = {}
    last_read: dict[Tensor, int] = {}
    open_from = 0  # nothing moves above a scatter
    streams = {t: stream for stream in find_streams(statements, readers, kept) for t in stream.results}
    for statement in statements:
        if stream := streams.get(statement.results[0]):
            if statement.results[0] not in home:
                home.update(dict.fromkeys(stream.results, len(groups)))
                last_read.update((source, len(groups)) for s in stream.statements for source in s.sources)
                groups.append(
                    Group(stream.statements, stream.tile, stream.depth, stream.sides, True, stream=stream)
                )
            continue
        # What a write stored is read from memory, and so by a later kernel.
        earliest = max([open_from, *(home[t] + bool(t.replaces) for t in statement.sources if t in home)])
        if isinstance(statement, Write):
            earliest = max(earliest, last_read.get(statement.target, 0))
        for place in range(earliest, min(len(groups), earliest + _GROUPS_TRIED)):
            if (joined := _join(groups[place], statement, readers, kept, sides_of)) and writes_safely(joined):
                groups[place] = joined
                break
        else:
            place = len(groups)
            groups.append(_alone(statement, sides_of))
        home.update(dict.fromkeys(statement.results, place))
        last_read.update((source, max(place, last_read.get(source, 0))) for source in statement.sources)
        if isinstance(statement, Write) and not statement.is_pointwise:
            open_from = len(groups)
    return _with_copies_late(groups)


def _with_copies_late(groups: list[Group]) -> list[Group]:
    """A map of inputs alone waits until it is read or they change, so that its result is not held long."""
    made = {result for group in groups for result in group.results}
    ordered: list[Group] = []
    waiting: dict[Tensor, Group] = {}
    for group in groups:
        sources = [source for statement in group.statements for source in statement.sources]
        first, *others = group.statements
        if isinstance(first, Map) and group.is_plain and not others and made.isdisjoint(sources):
            waiting[first.results[0]] = group
            continue
        if targets := {write.target for write in group.writes}:
            sources += [
                t for t, copy in waiting.items() if not targets.isdisjoint(copy.statements[0].sources)
            ]
        ordered += [*(waiting.pop(source) for source in sources if source in waiting), group]
    return ordered + list(waiting.values())


def _alone(statement: Statement, sides_of: SideFinder) -> Group:
    if isinstance(statement, Reduce):
        return Group((statement,), proper(statement.axes), statement.reduced, sides_of(statement))
    if isinstance(statement, Ragged):
        return Group((statement,), proper(statement.axes), statement.reduced)
    if isinstance(statement, Recur):
        rows = tuple(axis for axis in proper(statement.axes) if axis is not statement.along)
        return Group(statement.step, rows, statement.reduced, steps=statement.along)
    if isinstance(statement, Scan):
        rows = tuple(axis for axis in proper(statement.axes) if axis is not statement.along)
        return Group((statement,), rows, (statement.along,))
    return Group((statement,), proper(statement.axes))


def _join(
    group: Group, statement: Statement, readers: Readers, kept: set[Tensor], sides_of: SideFinder
) -> Group | None:
    is_scatter = isinstance(statement, Write) and not statement.is_pointwise
    if (
        is_scatter
        or isinstance(statement, Scan | Ragged | Recur)
        or len(group.statements) >= _MOST_STATEMENTS
    ):
        return None
    renaming = _renaming(group, statement)
    if renaming is None:
        return None
    results = group.results
    renamed = statement.mapped(Rewriter(known=renaming))
    independent = set(results).isdisjoint(statement.sources)
    if independent and not _related(group, renamed, readers):
        return None
    grown = replace(group, statements=(*group.statements, renamed))
    if sum(1 for _ in walk(value for member in grown.statements for value in member.values)) > _LARGEST_GROUP:
        return None
    axes, rows, columns = set(proper(renamed.axes)), set(group.rows), set(group.columns)
    if group.steps is not None:
        return None if independent else _with_step(grown, renamed)
    if not group.is_plain:
        return (
            grown if isinstance(renamed, Map) and axes == (rows | columns if group.scans else rows) else None
        )
    if isinstance(renamed, Map | Write):
        if group.sides:
            remaining = rows - group.sides.right if group.folds_right else rows
            return grown if axes in (remaining, remaining.union(group.width)) else None
        return grown if axes in (rows, rows | columns) else None
    assert isinstance(renamed, Reduce)
    if group.stream:
        return None
    reduced, sides = set(renamed.reduced), sides_of(renamed)
    if not group.columns:
        fits = axes | reduced == rows and not sides
        return replace(grown, rows=proper(renamed.axes), columns=renamed.reduced) if fits else None
    if (axes, reduced) == (rows, columns):
        contractions = sum(isinstance(member, Reduce) for member in grown.statements)
        # Positions are numbered in a statement's own order, which the contraction schedule must follow.
        alike = independent and renamed.reduced == group.columns and not group.folds_right
        fits = sides == group.sides and (not sides or (alike and contractions <= _MOST_CONTRACTIONS))
        return grown if fits else None
    if not group.sides or group.folds_right or sides or axes | reduced != rows:
        return None
    inside = {*results, *statement.results}
    if not kept.isdisjoint(results) or any(
        r.results[0] not in inside for t in results for r in readers.get(t, ())
    ):
        return None  # the contraction is stored anyway, and has more parallelism alone
    left, right = group.sides.left, group.sides.right
    if reduced not in (left, right):
        return None
    return replace(
        grown, sides=Sides(left, right) if reduced == right else Sides(right, left), folds_right=True
    )


def _with_step(grown: Group, statement: Statement) -> Group | None:
    axes, rows = set(proper(statement.axes)), set(grown.rows)
    if grown.steps not in axes:
        return None
    axes.remove(grown.steps)
    if isinstance(statement, Map):
        return grown if axes == rows else None
    if not isinstance(statement, Reduce) or grown.columns or axes.union(statement.reduced) != rows:
        return None
    if volume(statement.reduced).high > _LARGEST_REDUCED_STATE or find_sides(statement):
        return None
    return replace(grown, rows=tuple(axis for axis in grown.rows if axis in axes), columns=statement.reduced)


def writes_safely(group: Group) -> bool:
    """Whether each old element serves only its own row's stores, which a worker makes together."""
    places, rows = {write.target: write.indices for write in group.writes}, set(group.rows)
    if not places:
        return True
    if group.stream or group.folds_right:
        return False
    from_old = set(places)
    for statement in group.statements:
        if from_old.isdisjoint(statement.sources):
            continue
        if not isinstance(statement, Map | Write) or set(proper(statement.axes)) != rows:
            return False
        if any(read.args != places.get(read.attr, read.args) for read in statement.reads):
            return False
        from_old.update(statement.results)
    return True


def _related(group: Group, statement: Statement, readers: Readers) -> bool:
    """Whether two independent parts gain from one kernel: they read the same data, or feed the same map."""
    if isinstance(statement, Reduce) and statement.reduced[0].attr.name.startswith(SHARE):
        return True  # merges of shares are so small that their launches are the cost
    inner = group.columns or group.rows
    shared = {read for member in group.statements for read in member.reads}.intersection(statement.reads)
    if any(not read.free.isdisjoint(inner) for read in shared):
        return True
    consumers = {reader.results for result in group.results for reader in readers.get(result, ())}
    return any(isinstance(r, Map) and r.results in consumers for r in readers.get(statement.results[0], ()))


def _renaming(group: Group, statement: Statement) -> dict[Expr, Expr] | None:
    """The group's axis for each of the statement's."""
    producers = {result: member for member in group.statements for result in member.results}
    renaming: dict[Expr, Expr] = {}
    for read in statement.reads:
        for index, axis in zip(read.args, producers[read.attr].axes if read.attr in producers else ()):
            if ops.extent(axis) is ops.ONE and index is ops.ZERO:
                continue
            if index.op is not Prim.AXIS or ops.extent(index) is not ops.extent(axis):
                return None
            if renaming.setdefault(index, axis) is not axis:
                return None
    for axis in proper(statement.domain):
        if axis not in renaming:
            free = [a for a in group.width + group.rows + group.columns if a not in renaming.values()]
            matches = [a for a in free if ops.extent(a) is ops.extent(axis)]
            if not matches:
                return None
            renaming[axis] = axis if axis in matches else matches[0]
    return renaming if len(set(renaming.values())) == len(renaming) else None
