"""WGSL as the standard has it, with no extension, so that one text runs on every adapter."""

from typing import ClassVar

from ricci.ir import kernel
from ricci.ir.dtypes import BOOL, FLOAT32, INT32, UINT32, DType
from ricci.ir.expr import Expr
from ricci.ir.prims import Prim
from ricci.targets.dialect import ENTRY, Instruction
from ricci.targets.legalize.constants import CONSTANTS, GRID_ROW, constant_words
from ricci.targets.shader_dialect import ShaderDialect, word_type

_NAMES = {BOOL: "bool", FLOAT32: "f32", INT32: "i32", UINT32: "u32"}
_LOGIC = {Prim.WHERE: "select({2}, {1}, {0})", Prim.AND: "({0} & {1})", Prim.OR: "({0} | {1})"}


class Wgsl(ShaderDialect):
    barrier = "workgroupBarrier();"
    global_barrier = f"storageBarrier(); {barrier}"
    can_unroll = False
    multiply_add = "fma"
    wide_divide: ClassVar = """\
fn wide_divide(a0: u32, a1: u32, b0: u32, b1: u32) -> vec4u {
  if ((a1 | b1) == 0u) { return vec4u(a0 / b0, 0u, a0 % b0, 0u); }
  var v = vec4u(a0, a1, 0u, 0u);
  for (var i = 0; i < 64; i++) {
    let carries = v.w >= 0x80000000u;
    v = (v << vec4u(1u)) | (vec4u(0u, v.xyz) >> vec4u(31u));
    if (carries | (v.w > b1) | ((v.w == b1) & (v.z >= b0))) {
      v = vec4u(v.x | 1u, v.y, v.z - b0, v.w - b1 - u32(v.z < b0));
    }
  }
  return v;
}"""

    def __init__(self, divides_cells: bool = False) -> None:
        """WGSL lets a store to one lane rewrite the others, but its translation to SPIR-V does not."""
        self.divisible_cells = ("global", "shared") if divides_cells else ()

    def type(self, dtype: DType, lanes: int = 1) -> str:
        name = _NAMES[word_type(dtype)]
        return name if lanes == 1 else f"vec{lanes}<{name}>"

    def reinterpreted(self, text: str, dtype: DType) -> str:
        return f"bitcast<{self.type(dtype)}>({text})"

    def logic(self, op: Prim) -> str:
        return _LOGIC[op]

    def declaration(self, symbol: Expr, name: str) -> str:
        return (
            f"{'let' if symbol.op is Prim.VALUE else 'var'} {name}: {self.type(symbol.dtype, symbol.lanes)}"
        )

    def loop(self, counter: Expr, name: str, start: str, stop: str) -> str:
        return f"for (var {name}: {self.type(counter.dtype)} = {start}; {name} < {stop}; {name}++) {{"

    def statement(self, text: str, condition: str | None = None) -> str:
        text += "" if text.endswith("}") else ";"
        return f"if ({condition}) {{ {text} }}" if condition else text

    def memory(self, expr: Expr) -> Instruction:
        place = self._place(expr.attr, "{2}", "{0}", expr.lanes)
        return Instruction(f"atomicLoad(&{place})" if expr.attr.is_atomic else place)

    def store(self, step: kernel.Store) -> Instruction:
        if step.atomic:
            return self.atomic(step)
        place = self._place(step.buffer, "{0}", "{1}", step.value.lanes)
        return Instruction(f"atomicStore(&{place}, {{2}})" if step.buffer.is_atomic else f"{place} = {{2}}")

    def updated(self, buffer: kernel.Buffer, new: str) -> Instruction:
        swap = f"atomicCompareExchangeWeak(&{{0}}[{{1}}], old, {new})"
        return Instruction(
            f"loop {{{{ let old = atomicLoad(&{{0}}[{{1}}]); if ({swap}.exchanged) {{{{ break; }}}} }}}}"
        )

    def native_atomic(self, op: Prim, lanes: int) -> Instruction:
        if lanes == 1:
            return Instruction("atomicAdd(&{0}[{1}], u32({2}))")
        return Instruction("atomicAdd(&{0}[{1} + 1u], {2}.y + u32(atomicAdd(&{0}[{1}], {2}.x) > ~{2}.x))")

    def _cell(self, buffer: kernel.Buffer) -> str:
        return "atomic<u32>" if buffer.is_atomic else self.type(UINT32, buffer.cell)

    def frame(self, printed: kernel.Kernel, definitions: list[str], body: list[str]) -> list[str]:
        """All bindings are writable: one buffer, such as the arena, cannot be bound in two ways at once."""
        cells = constant_words(len(printed.numbers)) // 4
        return [
            f"@group(0) @binding(0) var<uniform> {CONSTANTS.name}: array<vec4u, {cells}>;",
            *(
                f"@group(0) @binding({number}) var<storage, read_write> {b.name}: array<{self._cell(b)}>;"
                for number, b in enumerate(printed.buffers, 1)
            ),
            *(
                f"var<workgroup> {b.name}: array<{self._cell(b)}, {b.count // b.cell}>;"
                for b in printed.shared
            ),
            *definitions,
            f"@compute @workgroup_size({printed.threads})",
            f"fn {ENTRY}(@builtin(workgroup_id) place: vec3u,",
            "    @builtin(local_invocation_index) thread: u32) {",
            f"  let block = place.y * {GRID_ROW}u + place.x;",
            f"  if (block >= {CONSTANTS.name}[0].x) {{ return; }}",
            *body,
            "}",
        ]
