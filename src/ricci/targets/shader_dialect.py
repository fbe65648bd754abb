"""What WGSL and HLSL have in common: words of 32 bits, no pointers, and loose rules for floats."""

from abc import abstractmethod
from typing import ClassVar

import numpy as np

from ricci.ir import kernel
from ricci.ir.dtypes import BOOL, FLOAT32, INT32, UINT32, DType
from ricci.ir.expr import Expr
from ricci.ir.prims import Prim
from ricci.targets.dialect import INFIX, MAY_OVERFLOW, PREFIX, Dialect, Instruction, call, machine_type
from ricci.targets.legalize.constants import CONSTANTS

_EXACT = {Prim.SQRT: "sqrt", Prim.FLOOR: "floor", Prim.CEIL: "ceil", Prim.RINT: "round", Prim.ABS: "abs"}
_EXTREMES = {Prim.NUMBER_MAX: "max", Prim.NUMBER_MIN: "min"}
_MAY_LEAVE_RANGE = MAY_OVERFLOW | {Prim.BIT_NOT, Prim.CAST, Prim.BITCAST}


def word_type(dtype: DType) -> DType:
    """A narrower integer is held with its sign extended."""
    dtype = machine_type(dtype)
    return {"bool": BOOL, "float": FLOAT32, "int": INT32, "uint": UINT32}[dtype.kind]


class ShaderDialect(Dialect):
    has_only_words = True
    multiply_add: ClassVar[str]
    wide_divide: ClassVar[str]  # the definition of a function of that name

    @abstractmethod
    def reinterpreted(self, text: str, dtype: DType) -> str: ...

    @abstractmethod
    def memory(self, expr: Expr) -> Instruction: ...

    @abstractmethod
    def logic(self, op: Prim) -> str:
        """The spelling of a choice, or of a connective."""

    @abstractmethod
    def updated(self, buffer: kernel.Buffer, new: str) -> Instruction:
        """Atomically replaces the word `old` at {1} by an expression of it."""

    @abstractmethod
    def native_atomic(self, op: Prim, lanes: int) -> Instruction:
        """An integer sum, of one word or of two."""

    def atomic(self, step: kernel.Store) -> Instruction:
        op, dtype = step.atomic, step.value.dtype
        if op is Prim.WHERE:
            return self.updated(step.buffer, "((old & ~{2}.y) | {2}.x)")
        if op is Prim.ADD and dtype.is_integer:
            return self.native_atomic(op, step.value.lanes)
        old = self.reinterpreted("old", dtype)
        if op in INFIX:
            return self.updated(step.buffer, self.reinterpreted(f"({old} {INFIX[op]} {{2}})", UINT32))
        keeps = f"({old} {'>' if op is Prim.MAX else '<'} {{2}})"
        if dtype.is_float:
            keeps = self.logic(Prim.AND).format(keeps, f"!{self._is_nan('{2}')}")
            keeps = self.logic(Prim.OR).format(keeps, self._is_nan(old))
        return self.updated(
            step.buffer, self.logic(Prim.WHERE).format(keeps, "old", self.reinterpreted("{2}", UINT32))
        )

    def _is_nan(self, text: str) -> str:
        """By its bits, since a driver may take `x != x` for false."""
        return f"(({self.reinterpreted(text, UINT32)} & 0x7fffffffu) > 0x7f800000u)"

    def special(self, expr: Expr) -> Instruction | None:
        op, dtype = expr.op, expr.dtype
        match op:
            case Prim.THREAD | Prim.BLOCK:
                return Instruction(f"{self.type(dtype)}({op})")
            case Prim.LOAD | Prim.LOAD_RUN:
                return self.memory(expr)
            case Prim.PACK:
                return call(self.type(dtype, expr.lanes), expr.lanes)
            case Prim.EXTRACT:
                return Instruction(f"{{0}}.{'xyzw'[expr.attr]}")
            case Prim.WIDE_DIVIDE:
                return call("wide_divide", 4, self.wide_divide)
            case Prim.WHERE | Prim.AND | Prim.OR:
                return Instruction(self.logic(op))
        text = self._float(expr) if FLOAT32 is dtype is expr.args[0].dtype else self._operator(expr)
        if text and op in _MAY_LEAVE_RANGE and machine_type(dtype).is_integer and dtype.bits < 32:
            unused = 32 - dtype.bits
            text = f"(({text} << {unused}u) >> {unused}u)"
        return Instruction(text) if text else None

    def _scalar(self, expr: Expr) -> None:
        """Nothing is spelled as in C."""

    def _float(self, expr: Expr) -> str | None:
        if expr.op in _EXACT:
            return f"{_EXACT[expr.op]}({{0}})"
        if expr.op in _EXTREMES:
            return f"{_EXTREMES[expr.op]}({{0}}, {{1}})"
        if expr.op is Prim.FMA:
            return f"{self.multiply_add}({{0}}, {{1}}, {{2}})"
        if expr.op is Prim.NEG:  # a driver may take it for `0 - x`, and lose the sign of a zero
            return self.reinterpreted(f"({self.reinterpreted('{0}', UINT32)} ^ 0x80000000u)", FLOAT32)
        return None if expr.op is Prim.REM else self._operator(expr)

    def _operator(self, expr: Expr) -> str | None:
        op, dtype, source = expr.op, expr.dtype, expr.args[0].dtype
        if op is Prim.CAST:
            return None if dtype.is_narrow or source.is_narrow else f"{self.type(dtype)}({{0}})"
        if op is Prim.BITCAST:
            return self.reinterpreted("{0}", dtype)
        if op is Prim.NEG:
            return f"({self.literal(0, dtype)} - {{0}})"
        if op is Prim.REM and dtype.kind != "uint":  # Vulkan leaves that of negative numbers undefined
            return "({0} - {0} / {1} * {1})"
        if op in (Prim.SHL, Prim.SHR):
            return f"({{0}} {INFIX[op]} {self.type(UINT32)}({{1}}))"
        if op in (Prim.MAX, Prim.MIN) and dtype.is_integer and dtype.bits <= 32:
            return f"{op}({{0}}, {{1}})"
        return (
            f"({PREFIX[op]}{{0}})" if op in PREFIX else f"({{0}} {INFIX[op]} {{1}})" if op in INFIX else None
        )

    def _place(self, buffer: kernel.Buffer, name: str, offset: str, lanes: int) -> str:
        """The offset of a run counts cells, and any other words."""
        if lanes == buffer.cell:
            return f"{name}[{offset}]"
        return f"{name}[{offset} >> {buffer.cell // 2}u][{offset} & {buffer.cell - 1}u]"

    def non_finite(self, is_nan: bool, dtype: DType) -> str:
        """As a constant it would be refused."""
        return self.reinterpreted(
            f"{'0x7fc00000' if is_nan else '0x7f800000'}u | {CONSTANTS.name}[0].y", FLOAT32
        )

    def literal(self, value: float, dtype: DType) -> str:
        if dtype is BOOL or dtype is FLOAT32:
            return super().literal(value, dtype)
        if dtype.is_narrow:
            value = int(np.asarray(value, dtype.numpy).view(machine_type(dtype).numpy))
        return (
            f"{value}u"
            if word_type(dtype) is UINT32
            else f"{self.type(dtype)}({super().literal(value, INT32)})"
        )
