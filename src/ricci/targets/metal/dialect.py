"""The Metal Shading Language, version 3.

The buffers are bound in order. After them comes one more with the numbers, 8 bytes each, if there are any.
"""

from typing import ClassVar

from ricci.errors import LimitError
from ricci.ir import kernel
from ricci.ir.dtypes import FLOAT16, FLOAT32, INT32, INT64, DType
from ricci.ir.expr import Expr
from ricci.ir.prims import Prim
from ricci.targets.dialect import ENTRY, Instruction, call, number_names
from ricci.targets.opencl.dialect import OpenCL
from ricci.targets.thread_dialect import FUNCTIONS, ThreadDialect, shuffled_operand

# Even safe arithmetic would fuse products. Before 3.2, only the compiler's options turn fast arithmetic off.
_PREAMBLE = """\
#include <metal_stdlib>
#if __METAL_VERSION__ >= 320
#pragma METAL fp math_mode(safe)
#endif
#pragma METAL fp contract(off)
using namespace metal;"""

# Metal's only exchange is weak: it may fail though the word is as expected.
_COMPARE_AND_SWAP = """\
inline uint compare_and_swap(SPACE uint* address, uint expected, uint value) {
  uint seen = expected;
  while (seen == expected && !atomic_compare_exchange_weak_explicit(
      (SPACE atomic_uint*)address, &seen, value, memory_order_relaxed, memory_order_relaxed)) {}
  return seen;
}"""

# Each carry is added once, so the sum is exact when the kernel ends. Nothing reads it before.
_ADD_IN_HALVES = """\
inline void add_in_halves(device long* address, long value) {
  device atomic_uint* halves = (device atomic_uint*)address;
  const uint low = (uint)value, before = atomic_fetch_add_explicit(halves, low, memory_order_relaxed);
  const uint high = (uint)((ulong)value >> 32) + (uint)(before + low < low);
  atomic_fetch_add_explicit(halves + 1, high, memory_order_relaxed);
}"""

_EXACT = (Prim.ABS, Prim.FLOOR, Prim.CEIL, Prim.RINT, Prim.FMA, Prim.NUMBER_MAX, Prim.NUMBER_MIN)
# It has no erf, expm1 or log1p, and its tanh has overflowed to NaN. The legaliser's polynomials serve.
_PRECISE = (Prim.EXP, Prim.EXP2, Prim.LOG, Prim.LOG2, Prim.POW, Prim.SQRT, Prim.RSQRT, Prim.REM)
_PRECISE_ANGLES = (Prim.SIN, Prim.COS, Prim.TAN, Prim.ATAN2)
_FUNCTIONS = {op: FUNCTIONS[op] for op in _EXACT} | {
    op: f"precise::{FUNCTIONS.get(op, op)}" for op in (*_PRECISE, *_PRECISE_ANGLES)
}
_CONVERSIONS = {
    (FLOAT32, FLOAT16): Instruction("((float)as_type<half>((ushort){0}))"),
    (FLOAT16, FLOAT32): Instruction("as_type<ushort>((half){0})"),
}


class Msl(ThreadDialect):
    barrier = "threadgroup_barrier(mem_flags::mem_threadgroup);"
    global_barrier = "threadgroup_barrier(mem_flags::mem_device | mem_flags::mem_threadgroup);"
    thread, block, bitcast = "thread_index", "block_index", "as_type<{}>({})"
    long_suffix = "L"
    function_prefix = "inline "
    spaces: ClassVar = {"global": "device ", "shared": "threadgroup "}
    names: ClassVar = {name: spelled for name, spelled in OpenCL.names.items() if name != "float64"}
    vector_names: ClassVar = names

    def special(self, expr: Expr) -> Instruction | None:
        op, dtype = expr.op, expr.dtype
        if op is Prim.SWAP_THREADS:
            return self._swap(dtype, expr.attr)
        if op is Prim.CAST:
            return _CONVERSIONS.get((dtype, expr.args[0].dtype))
        if op in _FUNCTIONS and dtype.is_float:
            return call(_FUNCTIONS[op], len(expr.args))
        return super().special(expr)

    def _swap(self, dtype: DType, distance: int) -> Instruction:
        """Shuffles take neither bools nor 64 bits."""
        swap, spelled = call("simd_shuffle_xor", 2), self.type(dtype)
        if dtype.bits == 64:
            halves = f"as_type<uint2>(({spelled}){{0}})"
            return swap.taking(halves, f"(ushort){distance}").inside(f"as_type<{spelled}>({{}})")
        carried = shuffled_operand(dtype)
        return swap.taking(carried, f"(ushort){distance}").inside(f"(({spelled}){{}})")

    def vector(self, spelled: str, lanes: str) -> str:
        return f"{spelled}({lanes})"

    def non_finite(self, is_nan: bool, dtype: DType) -> str:
        return "NAN" if is_nan else "INFINITY"

    def native_atomic(self, op: Prim, dtype: DType, space: str) -> Instruction | None:
        if op is Prim.ADD and dtype is INT64:
            return call("add_in_halves", 2, _ADD_IN_HALVES)
        if dtype.bits == 64:
            raise LimitError(
                f"a scatter's `{op}` of {dtype} needs 64-bit atomics, which Metal lacks. Use int32."
            )
        if (op is Prim.ADD and space == "global") or (dtype is INT32 and op is not Prim.MUL):
            address = f"({self.spaces[space]}atomic_{self.type(dtype)}*)({{0}})"
            return Instruction(f"atomic_fetch_{op}_explicit({address}, {{1}}, memory_order_relaxed)")
        return None

    def compare_and_swap(self, bits: int, space: str) -> Instruction:
        return call("compare_and_swap", 3, _COMPARE_AND_SWAP.replace("SPACE ", self.spaces[space]))

    def frame(self, printed: kernel.Kernel, definitions: list[str], body: list[str]) -> list[str]:
        bound = list(map(" ".join, self.parameters(printed)[: len(printed.buffers)]))
        bound += ["constant long* numbers"] * bool(printed.numbers)
        return [
            _PREAMBLE,
            *definitions,
            f"[[max_total_threads_per_threadgroup({printed.threads})]]",
            f"kernel void {ENTRY}(",
            *(f"    {parameter} [[buffer({place})]]," for place, parameter in enumerate(bound)),
            "    uint thread_index [[thread_index_in_threadgroup]],",
            "    uint block_index [[threadgroup_position_in_grid]]) {",
            *(f"  alignas(16) threadgroup {self.element(b)} {b.name}[{b.count}];" for b in printed.shared),
            *map(self._number, range(len(printed.numbers)), printed.numbers, number_names(printed)),
            *body,
            "}",
        ]

    def _number(self, place: int, number: Expr, name: str) -> str:
        spelled, word = self.type(number.dtype), f"numbers[{place}]"
        value = f"as_type<float>((uint){word})" if number.dtype is FLOAT32 else f"({spelled}){word}"
        return f"  const {spelled} {name} = {value};"
