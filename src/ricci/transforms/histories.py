"""What the steps of a recurrence need from one another, which decides where its state can be kept."""

from collections.abc import Sequence
from dataclasses import dataclass

from ricci.ir.expr import Expr
from ricci.ir.faults import without_checks
from ricci.ir.tensor import Map, Statement, Tensor, own_indices, volume


@dataclass(frozen=True)
class History:
    result: Tensor
    own: tuple[Expr, ...]  # the indices of the element that a point makes
    along: Expr
    lag: int  # the most steps that a read goes back
    apart: tuple[Expr, ...]  # the rows that read nothing of each other
    is_private: bool  # whether each element needs only earlier values of itself

    @staticmethod
    def of(statements: Sequence[Statement], along: Expr, rows: Sequence[Expr]) -> "History":
        maker, strip = next(s for s in statements if isinstance(s, Map)), without_checks()
        (result,), own = maker.results, own_indices(maker.axes)
        step = statements[: statements.index(maker) + 1]
        reads = [tuple(map(strip, read.args)) for s in step for read in s.reads if read.attr is result]
        same = [i for d, i in enumerate(own) if i is along or all(read[d] is i for read in reads)]
        lag = max([0, *((along - read[own.index(along)]).high for read in reads)])
        return History(result, own, along, lag, tuple(a for a in rows if a in same), len(same) == len(own))

    @property
    def slots(self) -> int:
        """The steps that are kept: the one being made too."""
        return 1 << int(self.lag).bit_length()

    @property
    def bytes_each(self) -> int:
        """The most that the kept steps take, for one point of the rows that are apart."""
        together = volume(i for i in self.own if i.free and i is not self.along and i not in self.apart)
        return int(self.slots * max(1, together.high) * max(4, self.result.dtype.size))
