"""Checks that IR is well formed. It runs between stages, so a faulty pass fails where it is."""

from collections.abc import Iterable

from ricci.errors import InternalError
from ricci.ir import kernel, ops
from ricci.ir.dtypes import BOOL, INDEX, INT64
from ricci.ir.expr import Expr, walk
from ricci.ir.prims import COMPARISONS, TRANSCENDENTALS, Prim
from ricci.ir.tensor import Program, Recur, Scan, Write, span_in

_MOVES = {Prim.READ, Prim.LOAD, Prim.LOAD_RUN, Prim.ADDRESS, Prim.CHECK, Prim.NEGATIVE}
_MOVES |= {Prim.CAST, Prim.BITCAST, Prim.NARROW_PAIR, Prim.PHILOX}


def _expect(holds: bool, problem: str, subject: object) -> None:
    if not holds:
        raise InternalError(f"invalid IR: {problem}: {subject}")


def _verify_types(roots: Iterable[Expr]) -> None:
    for expr in walk(roots):
        _expect(len({arg.lanes for arg in expr.args} - {1}) <= 1, "vectors of different lengths", expr)
        if expr.op is Prim.READ:
            _expect(len(expr.args) == len(expr.attr.shape), "a read of the wrong rank", expr)
            _expect(all(arg.dtype is INDEX for arg in expr.args), "a subscript that is no index", expr)
        if expr.op is Prim.PHILOX:
            _expect([arg.dtype for arg in expr.args] == [INT64, INDEX], "no seed and position", expr)
        if expr.op in _MOVES or not expr.args:
            continue
        operands = expr.args[expr.op is Prim.WHERE :]
        dtype = operands[0].dtype if expr.op in COMPARISONS else expr.dtype
        _expect(all(arg.dtype is dtype for arg in operands), "operands of different types", expr)
        _expect(expr.op is not Prim.WHERE or expr.args[0].dtype is BOOL, "a condition that is no bool", expr)
        _expect(not dtype.is_narrow or expr.op is Prim.WHERE, "arithmetic in a narrow float", expr)
        _expect(
            expr.op not in TRANSCENDENTALS - {Prim.POW} or dtype.is_float, "a function of an integer", expr
        )


def verify_program(program: Program, verified: Program | None = None) -> None:
    """The types of statements that it shares with `verified` are not checked again."""
    live, known = set(program.inputs), set(map(id, verified.statements if verified else ()))
    _verify_types(expr for s in program.statements if id(s) not in known for expr in s.exprs)
    for statement in program.statements:
        name = statement.results[0].name
        _expect(len(set(statement.domain)) == len(statement.domain), "an axis stands twice", name)
        used = {symbol for expr in statement.exprs for symbol in expr.free if symbol.op is Prim.AXIS}
        _expect(used <= set(statement.domain), "an unbound axis", name)
        _expect(
            live.issuperset(statement.sources), "a read of a tensor that is undefined or overwritten", name
        )
        _expect(live.isdisjoint(statement.results), "a tensor is defined twice", name)
        _expect(len(statement.results) == len(statement.values), "results and values differ in number", name)
        if isinstance(statement, Scan):
            _verify_scan(statement, name)
        if isinstance(statement, Recur):
            _expect(statement.along in statement.axes, "a recurrence along none of its axes", name)
        if span := span_in(statement):
            _expect(span.axis in statement.domain, "a span of none of its axes", name)
            _expect(span.axis not in span.keys_among(statement.domain), "a span that depends on itself", name)
        for result, value in zip(statement.results, statement.values):
            if isinstance(statement, Write):
                _expect(value.dtype.computed is result.dtype.computed, "a write of the wrong type", name)
                live.remove(statement.target)
            else:
                _expect(value.dtype is result.dtype, "a value of the wrong type", name)
                _expect(result.shape == tuple(map(ops.extent, statement.axes)), "a wrong shape", name)
        live.update(statement.results)
    _expect(live.issuperset(program.outputs), "an undefined output", [t.name for t in program.outputs])


def _verify_scan(scan: Scan, name: str) -> None:
    _expect(scan.along in scan.axes, "a scan along none of its axes", name)
    if scan.start:
        types = [[part.dtype for part in state] for state in (scan.start, scan.values)]
        _expect(types[0] == types[1], "a start of the wrong type", name)
        _expect(all(scan.along not in part.free for part in scan.start), "a start that moves along", name)


def verify_kernel(checked: kernel.Kernel) -> None:
    roots = [expr for step in kernel.steps(checked.body) for expr in kernel.operands(step)]
    _verify_types(roots)
    buffers = {*checked.buffers, *checked.shared}
    for expr in walk(roots):
        _expect(expr.op not in (Prim.READ, Prim.CHECK), "tensor IR in a kernel", expr)
        if expr.op in (Prim.LOAD, Prim.ADDRESS):
            _expect(expr.attr in buffers, "an undeclared buffer", expr)
    _verify_body(checked.body, set(checked.numbers), buffers)


def _verify_body(body: kernel.Body, bound: set[Expr], buffers: set[kernel.Buffer]) -> None:
    for step in body:
        for expr in kernel.operands(step):
            for symbol in expr.free - bound:
                _expect(symbol.op in (Prim.LANE, Prim.THREAD, Prim.BLOCK), "an unbound symbol", symbol)
        match step:
            case kernel.Let(symbol, value):
                _expect(_fits(symbol, value), "a value of the wrong type", symbol)
                bound.add(symbol)
            case kernel.Assign(registers, values):
                for register, value in zip(registers, values, strict=True):
                    _expect(register.op is Prim.REGISTER and register in bound, "no register", register)
                    _expect(_fits(register, value), "a value of the wrong type", register)
            case kernel.Call(_, _, registers):
                for register in registers:
                    _expect(register.op is Prim.REGISTER and register in bound, "no register", register)
            case kernel.Store(buffer, _, value):
                _expect(buffer in buffers and buffer.writable, "a store that is not allowed", buffer.name)
                _expect(value.dtype is buffer.dtype, "a store of the wrong type", buffer.name)
            case kernel.For() | kernel.If():
                controls = kernel.operands(step)
                _expect(all(expr.lanes == 1 for expr in controls), "control by a vector", controls)
                diverges = any(symbol.op is Prim.THREAD for expr in controls for symbol in expr.free)
                waits = any(isinstance(inner, kernel.Barrier) for inner in kernel.steps(step.body))
                _expect(not (diverges and waits), "a barrier that some threads skip", controls)
                counters = {step.counter} if isinstance(step, kernel.For) else set()
                _verify_body(step.body, bound | counters, buffers)


def _fits(symbol: Expr, value: Expr) -> bool:
    return symbol.dtype is value.dtype and value.lanes in (1, symbol.lanes)
