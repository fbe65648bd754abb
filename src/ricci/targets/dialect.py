"""The printer for all languages of the C family, and what they spell alike."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from ricci.ir import kernel, meaning, ops
from ricci.ir.dtypes import BFLOAT16, BOOL, FLOAT32, FLOAT64, SIGNED, TFLOAT32, UINT8, UNSIGNED, DType
from ricci.ir.expr import Expr
from ricci.ir.prims import SYMBOLS, TRANSCENDENTALS, Prim

ENTRY = "ricci_kernel"
INFIX = {
    **{
        Prim.ADD: "+",
        Prim.SUB: "-",
        Prim.MUL: "*",
        Prim.DIV: "/",
        Prim.REM: "%",
        Prim.SHL: "<<",
        Prim.SHR: ">>",
    },
    **{Prim.BIT_AND: "&", Prim.BIT_OR: "|", Prim.BIT_XOR: "^", Prim.AND: "&", Prim.OR: "|"},
    **{Prim.LT: "<", Prim.LE: "<=", Prim.EQ: "==", Prim.NE: "!="},
}
PREFIX = {Prim.NEG: "-", Prim.BIT_NOT: "~", Prim.NOT: "!"}
MAY_OVERFLOW = frozenset({Prim.ADD, Prim.SUB, Prim.MUL, Prim.NEG, Prim.SHL})
LIBRARY = {
    **{op: op.value for op in (*TRANSCENDENTALS, Prim.SQRT, Prim.FLOOR, Prim.CEIL, Prim.RINT, Prim.FMA)},
    **{Prim.ABS: "fabs", Prim.REM: "fmod"},
}


@dataclass(frozen=True)
class Instruction:
    """How a primitive is written. It means what `ir.meaning` says that the primitive means."""

    spelling: str  # with {0}, {1}, ... for the operands
    definitions: tuple[str, ...] = ()  # that must come before its use

    def taking(self, *operands: str) -> "Instruction":
        return Instruction(self.spelling.format(*operands), self.definitions)

    def inside(self, text: str) -> "Instruction":
        return Instruction(text.format(self.spelling), self.definitions)


def call(name: str, operands: int, *definitions: str) -> Instruction:
    return Instruction(f"{name}({', '.join(f'{{{i}}}' for i in range(operands))})", definitions)


def machine_type(dtype: DType) -> DType:
    """Narrow floats are carried as their bits."""
    if dtype.is_narrow:
        return UNSIGNED[dtype.bits]
    return SIGNED[dtype.bits] if dtype.kind == "index" else FLOAT32 if dtype is TFLOAT32 else dtype


class Dialect(ABC):
    has_vectors: ClassVar[bool] = False  # arithmetic on lanes; without it, vectors only move memory
    has_quick_exp2: ClassVar[bool] = False
    cuts_quotient_chains: ClassVar[bool] = False  # it spells `OPAQUE`
    amends_estimates = False  # it spells `AMEND`, and has a fused multiply-add
    cheap_int64: ClassVar[bool] = False
    has_only_words: ClassVar[bool] = False  # no other size of integer or float, and no pointers
    divisible_cells: tuple[str, ...] = ()  # then: the spaces where threads may store words of one cell
    can_unroll: ClassVar[bool] = True
    closes_with_barriers: ClassVar[bool] = False  # for compilers that turn threads into loops
    long_suffix: ClassVar[str] = "LL"
    barrier: ClassVar[str] = ""
    global_barrier: ClassVar[str] = ""  # if the other orders only shared memory
    prefetch: ClassVar[str] = ""  # takes the address

    @abstractmethod
    def type(self, dtype: DType, lanes: int = 1) -> str: ...

    @abstractmethod
    def special(self, expr: Expr) -> Instruction | None:
        """The dialect's own instruction table."""

    @abstractmethod
    def store(self, step: kernel.Store) -> Instruction:
        """Takes the buffer, offset, value and mask. A scalar mask is tested already."""

    @abstractmethod
    def frame(self, printed: kernel.Kernel, definitions: list[str], body: list[str]) -> list[str]:
        """The whole text."""

    def intrinsic(self, step: kernel.Call) -> Instruction | None:
        """Takes the registers, then the operands."""
        return None

    def unroll(self, times: int) -> str:
        return f"#pragma unroll {times}"

    def declaration(self, symbol: Expr, name: str) -> str:
        return f"{'const ' * (symbol.op is Prim.VALUE)}{self.type(symbol.dtype, symbol.lanes)} {name}"

    def loop(self, counter: Expr, name: str, start: str, stop: str) -> str:
        return f"for ({self.type(counter.dtype)} {name} = {start}; {name} < {stop}; ++{name}) {{"

    def statement(self, text: str, condition: str | None = None) -> str:
        return f"if ({condition}) {text};" if condition else f"{text};"

    def element(self, buffer: kernel.Buffer) -> str:
        return self.type(UINT8 if buffer.dtype is BOOL else buffer.dtype)

    def instruction(self, expr: Expr) -> Instruction | None:
        """Loads take the buffer as a last operand."""
        return self.special(expr) or (self._scalar(expr) if expr.lanes == 1 else None)

    def _scalar(self, expr: Expr) -> Instruction | None:
        op, dtype, spelled = expr.op, expr.dtype, self.type(expr.dtype)
        if op is Prim.LOAD:
            return Instruction(
                "{2}[{0}]" if expr.args[1] is ops.TRUE else f"({{1}} ? {{2}}[{{0}}] : ({spelled})0)"
            )
        if op is Prim.WHERE:
            return Instruction("({0} ? {1} : {2})")
        narrows = dtype.is_narrow or expr.args[0].dtype.is_narrow
        if (op is Prim.CAST and not narrows) or (
            op is Prim.BITCAST and not {FLOAT32, FLOAT64} & {dtype, expr.args[0].dtype}
        ):
            return Instruction(f"(({spelled}){{0}})")
        if (op not in INFIX and op not in PREFIX) or (op is Prim.REM and dtype.is_float):
            return None
        operands = ["{0}", "{1}"]
        # Unsigned arithmetic wraps where signed would be undefined. Small types would be promoted to int.
        wraps = (
            op in MAY_OVERFLOW
            and dtype.kind != "index"
            and dtype.is_integer
            and dtype.limits == (expr.low, expr.high)
        )
        if wraps:
            operands = [f"({self.type(UNSIGNED[max(32, dtype.bits)])}){operand}" for operand in operands]
        text = (
            f"({PREFIX[op]}{operands[0]})" if op in PREFIX else f"({operands[0]} {INFIX[op]} {operands[1]})"
        )
        return Instruction(
            f"(({spelled}){text})" if wraps or (dtype.is_integer and dtype.bits < 32) else text
        )

    def literal(self, value: float, dtype: DType) -> str:
        if dtype is BFLOAT16:
            return f"(({self.type(dtype)}){meaning.bfloat16_bits(value)})"
        if dtype.is_narrow:
            is_zero = repr(value) == "0.0"  # the usual case, which needs no import of ml_dtypes
            bits = 0 if is_zero else np.asarray(value, dtype.numpy).view(UNSIGNED[dtype.bits].numpy)
            return f"(({self.type(dtype)}){bits})"
        if dtype.is_float:
            digits = f"{np.float32(abs(value))!s}f" if dtype is FLOAT32 else repr(abs(value))
            text = digits if math.isfinite(value) else self.non_finite(math.isnan(value), dtype)
            return f"(-{text})" if math.copysign(1, value) < 0 and not math.isnan(value) else text
        if dtype is BOOL:
            return "true" if value else "false"
        if dtype.bits < 32:
            return f"(({self.type(dtype)}){value})"
        suffix = "U" * (dtype.kind == "uint") + (self.long_suffix if dtype.bits == 64 else "")
        if value == dtype.limits[0] < 0:  # its magnitude is no literal of this type
            return f"({value + 1}{suffix} - 1)"
        return f"({value}{suffix})" if value < 0 else f"{value}{suffix}"

    @abstractmethod
    def non_finite(self, is_nan: bool, dtype: DType) -> str: ...

    def print(self, printed: kernel.Kernel) -> str:
        printer = _Printer(self, printed)
        body = list(printer.lines(printed.body, "  "))
        return "\n".join(self.frame(printed, list(printer.definitions), body)) + "\n"


def number_names(printed: kernel.Kernel) -> list[str]:
    return [f"n{i}" for i in range(len(printed.numbers))]


class _Printer:
    def __init__(self, dialect: Dialect, printed: kernel.Kernel) -> None:
        self.dialect = dialect
        self.definitions: dict[str, None] = {}
        # Parameters are the only symbols that users name, and they are printed by position.
        self.parameters = {_identity(n): name for n, name in zip(printed.numbers, number_names(printed))}

    def spell(self, instruction: Instruction | None, operands: list[str]) -> str:
        assert instruction, "the kernel is not legalised"
        self.definitions.update(dict.fromkeys(instruction.definitions))
        return instruction.spelling.format(*operands)

    def text(self, expr: Expr) -> str:
        if expr.is_const:
            return self.dialect.literal(expr.attr, expr.dtype)
        if expr.op in (Prim.SIZE, Prim.SCALAR):
            return self.parameters[_identity(expr)]
        if expr.op in (Prim.VALUE, Prim.REGISTER):
            return str(expr.attr.name)
        if expr.op in SYMBOLS:
            return self.spell(self.dialect.special(expr), [])
        buffer = [expr.attr.name] if expr.op in (Prim.LOAD, Prim.LOAD_RUN, Prim.ADDRESS) else []
        return self.spell(self.dialect.instruction(expr), [*map(self.text, expr.args), *buffer])

    def lines(self, body: kernel.Body, indent: str) -> Iterator[str]:
        text, dialect = self.text, self.dialect
        for step in body:
            match step:
                case kernel.Let(symbol, value):
                    yield f"{indent}{dialect.declaration(symbol, text(symbol))} = {text(value)};"
                case kernel.Assign(registers, values):
                    yield from (f"{indent}{text(r)} = {text(v)};" for r, v in zip(registers, values))
                case kernel.Store(buffer, offset, value, mask):
                    guard = None if mask is ops.TRUE or mask.lanes > 1 else text(mask)
                    stored = self.spell(
                        dialect.store(step), [buffer.name, text(offset), text(value), text(mask)]
                    )
                    yield indent + dialect.statement(stored, guard)
                case kernel.For(counter, start, stop, _, unroll):
                    if unroll != 1:
                        yield indent + dialect.unroll(max(1, unroll))
                    yield indent + dialect.loop(counter, text(counter), text(start), text(stop))
                case kernel.If(condition):
                    yield f"{indent}if ({text(condition)}) {{"
                case kernel.Prefetch(buffer, offset):
                    yield indent + dialect.prefetch.format(f"{buffer.name} + {text(offset)}")
                case kernel.Barrier(orders_global):
                    yield indent + ((orders_global and dialect.global_barrier) or dialect.barrier)
                case kernel.Call(_, operands, registers):
                    called = self.spell(dialect.intrinsic(step), list(map(text, registers + operands)))
                    yield f"{indent}{called};"
            if isinstance(step, kernel.For | kernel.If):
                yield from self.lines(step.body, indent + "  ")
                yield indent + "}"


def _identity(number: Expr) -> tuple[object, ...]:
    """Legalising changes a size's type, but not its symbol."""
    return number.op, number.attr, machine_type(number.dtype)
