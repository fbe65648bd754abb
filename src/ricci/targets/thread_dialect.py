"""What the dialects for blocks of threads have in common."""

from abc import abstractmethod
from typing import ClassVar

from ricci.ir import kernel, ops
from ricci.ir.dtypes import BOOL, UNSIGNED, DType
from ricci.ir.expr import Expr, node
from ricci.ir.prims import Prim
from ricci.targets.dialect import LIBRARY, Dialect, Instruction, machine_type, number_names

# On a GPU, `fmax` and `fmin` are single instructions.
FUNCTIONS = LIBRARY | {Prim.NUMBER_MAX: "fmax", Prim.NUMBER_MIN: "fmin"}


def shuffled_operand(dtype: DType) -> str:
    """Shuffles take nothing narrower than a word."""
    return "(int){0}" if dtype.bits < 32 or dtype is BOOL else "{0}"


class ThreadDialect(Dialect):
    names: ClassVar[dict[str, str]]  # of scalar types
    vector_names: ClassVar[dict[str, str]]  # before the number of lanes
    spaces: ClassVar[dict[str, str]] = {"global": "", "shared": ""}  # qualifiers of pointers
    thread: ClassVar[str]  # its number in the block
    block: ClassVar[str]
    bitcast: ClassVar[str] = ""  # takes the new type and the value, if one spelling serves all types

    @abstractmethod
    def vector(self, spelled: str, lanes: str) -> str: ...

    @abstractmethod
    def native_atomic(self, op: Prim, dtype: DType, space: str) -> Instruction | None:
        """Takes the address and the value."""

    @abstractmethod
    def compare_and_swap(self, bits: int, space: str) -> Instruction:
        """Takes the address, the expected value and the new one."""

    function_prefix: ClassVar[str] = ""

    def type(self, dtype: DType, lanes: int = 1) -> str:
        name = machine_type(dtype).name
        return self.names[name] if lanes == 1 else f"{self.vector_names[name]}{lanes}"

    def parameters(self, printed: kernel.Kernel, restrict: str = "") -> list[tuple[str, str]]:
        """The types and names of the buffers, then of the numbers."""
        space, numbers = self.spaces["global"], zip(printed.numbers, number_names(printed))
        return [
            *(
                (f"{space}{'const ' * (not b.writable)}{self.element(b)}*{restrict}", b.name)
                for b in printed.buffers
            ),
            *((self.type(number.dtype), name) for number, name in numbers),
        ]

    def _run(self, buffer: kernel.Buffer, value: Expr, address: str, qualifier: str = "") -> str:
        return f"*({self.spaces[buffer.space]}{qualifier}{self.type(value.dtype, value.lanes)}*)({address})"

    def special(self, expr: Expr) -> Instruction | None:
        spelled = self.type(expr.dtype, expr.lanes)
        match expr.op:
            case Prim.THREAD | Prim.BLOCK:
                return Instruction(f"(({spelled}){self.thread if expr.op is Prim.THREAD else self.block})")
            case Prim.BITCAST if self.bitcast:
                return Instruction(self.bitcast.format(spelled, f"({self.type(expr.args[0].dtype)}){{0}}"))
            case Prim.LOAD_RUN:
                load = self._run(expr.attr, expr, "{2} + {0}", "const ")
                zero = (
                    self.vector(spelled, ", ".join("0" * expr.lanes)) if expr.lanes > 1 else f"({spelled})0"
                )
                return Instruction(load if expr.args[1] is ops.TRUE else f"({{1}} ? {load} : {zero})")
            case Prim.PACK:
                return Instruction(self.vector(spelled, ", ".join(f"{{{i}}}" for i in range(expr.lanes))))
            case Prim.EXTRACT:
                return Instruction(f"{{0}}.{'xyzw'[expr.attr]}")
        return None

    def store(self, step: kernel.Store) -> Instruction:
        if step.atomic:
            how = step.atomic, step.value.dtype, step.buffer.space
            update = self.native_atomic(*how) or self._retrying(*how)
            return update.taking("{0} + {1}", "{2}")
        if step.value.lanes == 1 and step.value.dtype.bits == step.buffer.dtype.bits:
            return Instruction("{0}[{1}] = {2}")
        return Instruction(self._run(step.buffer, step.value, "{0} + {1}") + " = {2}")

    def _retrying(self, op: Prim, dtype: DType, memory: str) -> Instruction:
        """Any update, by compare-and-swap."""
        word, name, space = UNSIGNED[dtype.bits], f"atomic_{op}_{dtype}", self.spaces[memory]
        name += "_shared" * (memory == "shared")
        value_type, word_type = self.type(dtype), self.type(word)
        swap = self.compare_and_swap(dtype.bits, memory)
        keeps_old = "old > value" if op is Prim.MAX else "old < value"
        arithmetic = {Prim.ADD: "old + value", Prim.MUL: "old * value"}
        updated = arithmetic.get(op, f"({keeps_old} || old != old ? old : value)")

        def reinterpret(text: str, source: DType, result: DType) -> str:
            cast = self.instruction(node(Prim.BITCAST, result, (ops.symbol(Prim.VALUE, text, source),)))
            assert cast
            return cast.spelling.format(text)

        attempt = swap.spelling.format(
            f"({space}{word_type}*)address", "expected", reinterpret(f"({updated})", dtype, word)
        )
        definition = f"""\
{self.function_prefix}void {name}({space}{value_type}* address, {value_type} value) {{
  {word_type} seen = 0, expected;
  do {{
    expected = seen;
    const {value_type} old = {reinterpret("expected", word, dtype)};
    seen = {attempt};
  }} while (seen != expected);
}}"""
        return Instruction(f"{name}({{0}}, {{1}})", (*swap.definitions, definition))
