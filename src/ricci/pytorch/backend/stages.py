"""Collects statements and calls in order, and compiles the statements between two calls as one program."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from ricci.ir.expr import Expr, Rewriter, find
from ricci.ir.prims import Prim
from ricci.ir.tensor import Program, Statement, Tensor, Write
from ricci.pytorch.backend.plan import Call, slots_in


class Stages:
    def __init__(self, statements: list[Statement]) -> None:
        self._open = statements  # those since the last cut; the caller adds to them
        self._seen, self._made = 0, set[int]()
        self._stages: list[Call | list[Statement]] = []
        self._slots: dict[Tensor, int] = {}
        self._count = 0
        self.scalars: dict[str, int] = {}

    def __len__(self) -> int:
        return self._count

    def new_slot(self) -> int:
        self._count += 1
        return self._count - 1

    def slot(self, tensor: Tensor) -> int:
        if tensor.storage not in self._slots:
            self._slots[tensor.storage] = self.new_slot()
        return self._slots[tensor.storage]

    def place(self, tensor: Tensor, slot: int) -> None:
        self._slots[tensor] = slot

    def add(self, call: Call, is_barrier: bool = False) -> None:
        """A call that needs nothing from the latest statements goes before them, and so cuts nothing."""
        self._made.update(self.slot(result) for s in self._open[self._seen :] for result in s.results)
        self._seen = len(self._open)
        if is_barrier or not self._made.isdisjoint(slots_in([call.args, call.kwargs])):
            self.cut()
        self._stages.append(call)

    def discard(self, count: int) -> None:
        """Keeps so many of the latest statements."""
        del self._open[count:]
        self._seen, self._made = 0, set()

    def cut(self) -> None:
        self._stages.append(list(self._open))
        self._open.clear()
        self._seen, self._made = 0, set()

    def finish(self, outputs: Iterable[int], arguments: int) -> list[Call | Program]:
        """`outputs` are slots, and so many of the first are the `arguments`."""
        self.cut()
        needed, finished = {*outputs, *range(arguments)}, list[Call | Program]()
        for stage in reversed(self._stages):
            if isinstance(stage, Call):
                needed.update(slots_in([stage.args, stage.kwargs]))
                finished.append(stage)
            elif program := self._program(stage, needed):
                needed.update(map(self.slot, program.inputs))
                finished.append(program)
        return finished[::-1]

    def _program(self, statements: Sequence[Statement], later: set[int]) -> Program | None:
        """`later` holds the slots that are read afterwards."""
        used: list[Statement] = []
        wanted: set[Tensor] = set()
        for statement in reversed(statements):
            if any(result in wanted or self.slot(result) in later for result in statement.results):
                used.append(statement)
                wanted.update(statement.sources)
        used = _from_first_versions(used[::-1])
        newest = {result.storage: result for statement in used for result in statement.results}
        made = {result for statement in used for result in statement.results}
        inputs = dict.fromkeys(source for s in used for source in s.sources if source not in made)
        outputs = tuple(tensor for tensor in newest.values() if self.slot(tensor) in later)
        return Program(tuple(inputs), tuple(used), outputs) if used else None

    def scalars_of(self, program: Program) -> dict[str, int]:
        found = (
            find((expr for s in program.statements for expr in s.exprs), Prim.SCALAR) if self.scalars else []
        )
        return {symbol.attr.name: self.scalars[symbol.attr.name] for symbol in found}


def _from_first_versions(statements: list[Statement]) -> list[Statement]:
    """What an earlier program wrote into a tensor is, to this one, just that tensor."""
    made = {result for statement in statements for result in statement.results}
    renamed = {t: t.storage for s in statements for t in s.sources if t.replaces and t not in made}
    if not renamed:
        return statements

    def rename(_: Expr, new: Expr) -> Expr:
        return renamed[new.attr].read(new.args) if new.op is Prim.READ and new.attr in renamed else new

    rewriter, rewritten = Rewriter(rename), []
    for statement in statements:
        if isinstance(statement, Write) and statement.target in renamed:
            (old,) = statement.results
            renamed[old] = replace(old, replaces=renamed[statement.target])
            statement = replace(statement, results=(renamed[old],))
        rewritten.append(statement.mapped(rewriter))
    return rewritten
