"""Both IRs as text, for people."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from ricci.ir import kernel, ops
from ricci.ir.expr import Expr, walk
from ricci.ir.prims import SYMBOLS, Prim
from ricci.ir.tensor import Program, Ragged, Recur, Reduce, Scan, Statement, Tensor, Write, span_in

_INFIX = {
    **{Prim.ADD: "+", Prim.SUB: "-", Prim.MUL: "*", Prim.PRODUCT: "*", Prim.DIV: "/"},
    **{Prim.FLOORDIV: "//", Prim.MOD: "%", Prim.SHL: "<<", Prim.SHR: ">>", Prim.AND: "&", Prim.OR: "|"},
    **{Prim.LT: "<", Prim.LE: "<=", Prim.EQ: "==", Prim.NE: "!="},
}
_LONGEST_REPEAT = 60  # characters; a longer part that is used twice gets a name


def show(*roots: Expr) -> str:
    nodes = list(walk(roots))
    uses = Counter(arg for expr in nodes for arg in expr.args)
    texts: dict[Expr, str] = {}
    named: list[str] = []
    for expr in nodes:
        texts[expr] = _spell(expr, [texts[arg] for arg in expr.args])
        if uses[expr] > 1 and len(texts[expr]) > _LONGEST_REPEAT:
            named.append(f"${len(named)} = {texts[expr]}")
            texts[expr] = f"${len(named) - 1}"
    text = ", ".join(_bare(root, texts[root]) for root in roots)
    return f"{text} with {'; '.join(named)}" if named else text


def _bare(expr: Expr, text: str) -> str:
    bracketed = expr.op in _INFIX or expr.op in (Prim.POLY, Prim.NEGATIVE)
    return text[1:-1] if bracketed and text.startswith("(") else text


def _spell(expr: Expr, args: list[str]) -> str:
    listed = ", ".join(map(_bare, expr.args, args))
    match expr.op:
        case Prim.CONST:
            return str(expr.attr)
        case op if op in SYMBOLS:
            return str(expr.attr.name)
        case op if op in _INFIX:
            return f"({f' {_INFIX[op]} '.join(args)})"
        case Prim.POLY:
            terms = [
                arg if c == 1 else f"-{arg}" if c == -1 else f"{c} * {arg}"
                for c, arg in zip(expr.attr[0], args)
            ]
            return f"({' + '.join(terms + [str(expr.attr[1])] * bool(expr.attr[1]))})".replace("+ -", "- ")
        case Prim.NEGATIVE:
            return f"({listed} < 0)"
        case Prim.READ | Prim.LOAD | Prim.LOAD_RUN:
            return f"{expr.attr.name}[{listed.removesuffix(', True')}]"
        case Prim.ADDRESS:
            return f"&{expr.attr.name}[{listed}]"
        case Prim.CAST:
            return f"{expr.dtype}({listed})"
        case Prim.EXTRACT | Prim.SHUFFLE | Prim.SWAP_THREADS | Prim.PHILOX:
            return f"{expr.op}({listed}, {expr.attr})"
    return f"{expr.op}({listed})"


def show_tensor(tensor: Tensor) -> str:
    return f"{tensor.name}: {tensor.dtype}[{show(*tensor.shape)}]"


def show_signature(tensor: Tensor) -> str:
    """As a declaration would put it."""
    return f"{tensor.name}={tensor.dtype}[{', '.join(map(str, tensor.shape))}]"


def show_axes(axes: Iterable[Expr]) -> str:
    return ", ".join(f"{axis} in {ops.extent(axis)}" for axis in axes)


def show_statement(statement: Statement) -> str:
    indices: Sequence[Expr] = statement.indices if isinstance(statement, Write) else statement.axes
    left = ", ".join(f"{result.name}[{show(*indices)}]: {result.dtype}" for result in statement.results)
    right, assignment = show(*statement.values), "="
    if isinstance(statement, Reduce | Ragged):
        assignment = f"{statement.monoid.name}=!"
    elif isinstance(statement, Recur):
        right += f" from {statement.monoid.name}({show(*statement.terms)})" if statement.monoid else ""
        right += f" step {statement.along}"
    elif isinstance(statement, Scan):
        assignment = f"{statement.monoid.name}=!"
        right += f" scan {statement.along}" + (f" from {show(*statement.start)}" if statement.start else "")
    elif isinstance(statement, Write):
        assignment = f"{statement.monoid.name if statement.monoid else ''}=."
        right += "" if statement.guard is ops.TRUE else f" if {statement.guard}"
    if span := span_in(statement):
        right += f" for {span.axis} in range({show(*span.exprs)})"
    return f"{left} {assignment} {right}" + (
        f" where {show_axes(statement.domain)}" if statement.domain else ""
    )


def show_program(program: Program) -> str:
    lines = [f"input {show_tensor(tensor)}" for tensor in program.inputs]
    lines += [f"require {requirement.holds}" for requirement in program.requirements]
    lines += map(show_statement, program.statements)
    return "\n".join([*lines, f"return {', '.join(output.name for output in program.outputs)}"])


def show_kernel(shown: kernel.Kernel) -> str:
    parameters = [f"{b.name}: {b.dtype}*" for b in shown.buffers] + [f"{n}: {n.dtype}" for n in shown.numbers]
    lines = [f"kernel({', '.join(parameters)}), {shown.threads} threads a block:"]
    lines += [f"  shared {b.name}: {b.dtype}[{b.count}]" for b in shown.shared]
    return "\n".join([*lines, *_show_body(shown.body, "  ")])


def _show_body(body: kernel.Body, indent: str) -> Iterator[str]:
    for step in body:
        match step:
            case kernel.Let(symbol, value):
                yield f"{indent}{symbol}: {symbol.dtype}{f' x {symbol.lanes}' * (symbol.lanes > 1)} = {value}"
            case kernel.Assign(registers, values):
                yield f"{indent}{show(*registers)} = {show(*values)}"
            case kernel.Store(buffer, offset, value, mask, atomic):
                condition = "" if mask is ops.TRUE else f" if {mask}"
                yield f"{indent}{buffer.name}[{offset}] {atomic or ''}= {value}{condition}"
            case kernel.For(counter, start, stop):
                yield f"{indent}for {counter} in range({start}, {stop}):"
            case kernel.If(condition):
                yield f"{indent}if {condition}:"
            case kernel.Prefetch(buffer, offset):
                yield f"{indent}prefetch {buffer.name}[{offset}]"
            case kernel.Barrier(orders_global):
                yield f"{indent}barrier{' for global memory' * orders_global}"
            case kernel.Call(action, operands, registers, attr):
                results = f"{show(*registers)} = " if registers else ""
                detail = "" if attr is None else f" {getattr(attr, 'name', attr)}"
                yield f"{indent}{results}{action}({show(*operands)}){detail}"
        if isinstance(step, kernel.For | kernel.If):
            yield from _show_body(step.body, indent + "  ")
