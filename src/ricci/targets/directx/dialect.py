"""HLSL for shader model 5.0 and later. The constants are in b0, and the buffers in u0, u1, ..."""

from typing import ClassVar

from ricci.ir import kernel
from ricci.ir.dtypes import BOOL, FLOAT32, INT32, UINT32, DType
from ricci.ir.expr import Expr
from ricci.ir.prims import Prim
from ricci.targets.dialect import ENTRY, Instruction
from ricci.targets.legalize.constants import CONSTANTS, GRID_ROW, constant_words
from ricci.targets.shader_dialect import ShaderDialect, word_type

_NAMES = {BOOL: "bool", FLOAT32: "float", INT32: "int", UINT32: "uint"}
_LOGIC = {Prim.WHERE: "({0} ? {1} : {2})", Prim.AND: "({0} && {1})", Prim.OR: "({0} || {1})"}


class Hlsl(ShaderDialect):
    barrier = "GroupMemoryBarrierWithGroupSync();"
    global_barrier = "AllMemoryBarrierWithGroupSync();"
    multiply_add = "mad"
    wide_divide: ClassVar = """\
uint4 wide_divide(uint a0, uint a1, uint b0, uint b1) {
  uint4 v = uint4(a0, a1, 0u, 0u);
  [branch] if ((a1 | b1) == 0u) v = uint4(a0 / b0, 0u, a0 % b0, 0u);
  else [loop] for (int i = 0; i < 64; ++i) {
    const bool carries = v.w >= 0x80000000u;
    v = (v << 1u) | (uint4(0u, v.xyz) >> 31u);
    if (carries || v.w > b1 || (v.w == b1 && v.z >= b0))
      v = uint4(v.x | 1u, v.y, v.z - b0, v.w - b1 - uint(v.z < b0));
  }
  return v;
}"""

    def type(self, dtype: DType, lanes: int = 1) -> str:
        return _NAMES[word_type(dtype)] + (str(lanes) if lanes > 1 else "")

    def reinterpreted(self, text: str, dtype: DType) -> str:
        return f"as{self.type(dtype)}({text})"

    def logic(self, op: Prim) -> str:
        return _LOGIC[op]

    def unroll(self, times: int) -> str:
        return "[unroll]" if times > 1 else "[loop]"

    def memory(self, expr: Expr) -> Instruction:
        return Instruction(self._place(expr.attr, "{2}", "{0}", expr.lanes))

    def store(self, step: kernel.Store) -> Instruction:
        if step.atomic:
            return self.atomic(step)
        return Instruction(self._place(step.buffer, "{0}", "{1}", step.value.lanes) + " = {2}")

    def updated(self, buffer: kernel.Buffer, new: str) -> Instruction:
        swap = f"InterlockedCompareExchange({{0}}[{{1}}], old, {new}, seen);"
        attempts = f"[allow_uav_condition] do {{{{ old = seen; {swap} }}}} while (seen != old);"
        return Instruction("{{ uint old, seen = 0u; " + attempts + " }}")

    def native_atomic(self, op: Prim, lanes: int) -> Instruction:
        if lanes == 1:
            return Instruction("InterlockedAdd({0}[{1}], uint({2}))")
        carried = "InterlockedAdd({0}[{1} + 1u], {2}.y + uint(old > ~{2}.x));"
        return Instruction("{{ uint old; InterlockedAdd({0}[{1}], {2}.x, old); " + carried + " }}")

    def frame(self, printed: kernel.Kernel, definitions: list[str], body: list[str]) -> list[str]:
        cells = constant_words(len(printed.numbers)) // 4
        return [
            f"// Dispatch(min(blocks, {GRID_ROW}), ceil(blocks / {GRID_ROW}), 1).",
            f"// b0 holds slots of 8 bytes: {', '.join(['blocks as int64', *map(_slot, printed.numbers)])}.",
            f"cbuffer Constants : register(b0) {{ uint4 {CONSTANTS.name}[{cells}]; }};",
            *(
                f"RWStructuredBuffer<{self.type(UINT32, b.cell)}> {b.name} : register(u{number});"
                for number, b in enumerate(printed.buffers)
            ),
            *(
                f"groupshared {self.type(UINT32, b.cell)} {b.name}[{b.count // b.cell}];"
                for b in printed.shared
            ),
            *definitions,
            f"[numthreads({printed.threads}, 1, 1)]",
            f"void {ENTRY}(uint3 place : SV_GroupID, uint thread : SV_GroupIndex) {{",
            f"  const uint block = place.y * {GRID_ROW}u + place.x;",
            f"  if (block >= {CONSTANTS.name}[0].x) return;",
            *body,
            "}",
        ]


def _slot(number: Expr) -> str:
    name = number.attr.name.encode("ascii", "backslashreplace").decode()
    return f"`{name}` as {number.dtype if number.dtype.bits == 32 else 'int64'}"
