"""C with the vector extensions of gcc and clang. A vector of bools is one of 32-bit masks."""

from ricci.ir import kernel, ops
from ricci.ir.dtypes import BOOL, FLOAT32, FLOAT64, INT32, SIGNED, UNSIGNED, DType
from ricci.ir.expr import Expr
from ricci.ir.prims import COMPARISONS, Prim
from ricci.targets.cpu import instructions
from ricci.targets.cpu.instructions import helper, vector_type
from ricci.targets.cpu.machine import AARCH64, Architecture
from ricci.targets.dialect import (
    ENTRY,
    INFIX,
    LIBRARY,
    MAY_OVERFLOW,
    PREFIX,
    Dialect,
    Instruction,
    call,
    machine_type,
    number_names,
)
from ricci.targets.legalize.instructions import POLYNOMIALS

# A caller with threads of its own defines this as a name, and gets a function that runs a range of blocks.
BLOCKS_MACRO = "RICCI_BLOCKS"
_HEADER = [
    "#include <stdbool.h>",
    "#include <stdint.h>",
    "#define INLINE static inline __attribute__((always_inline))",
]
_OPERAND_TYPES = (*SIGNED.values(), *UNSIGNED.values(), FLOAT32, FLOAT64)
_RUN_TASKS = """\
typedef union {{ void* pointer; int32_t int32; int64_t int64; float float32; double float64; }} slot;
INLINE void run(const slot* a, char* scratch, int64_t block) {{ task({arguments}); }}
#ifdef {blocks_macro}
void {blocks_macro}(const void* a, char* scratch, int64_t first, int64_t stop) {{
  for (int64_t block = first; block < stop; ++block) run(a, scratch, block);
}}
#else
#ifdef _OPENMP
int omp_get_thread_num(void);
#endif
void {entry}(const slot* a) {{
  const int64_t blocks = a[{count}].int64, threads = a[{count} + 1].int64;
  char* const scratch = a[{count} + 2].pointer;
#ifdef _OPENMP
  if (threads > 1) {{
    #pragma omp parallel num_threads(threads)
    {{
      char* const own = scratch + omp_get_thread_num() * {scratch}LL;
      #pragma omp for schedule(static) nowait
      for (int64_t block = 0; block < blocks; ++block) run(a, own, block);
    }}
    return;
  }}
#endif
  for (int64_t block = 0; block < blocks; ++block) run(a, scratch, block);
}}
#endif"""


class C(Dialect):
    has_vectors = True
    cheap_int64 = True
    prefetch = "__builtin_prefetch({0});"

    def __init__(self, architecture: Architecture) -> None:
        self.architecture = architecture
        self.table = instructions.table_for(architecture)
        self.amends_estimates = self._has_fma = "fma" in architecture.features or architecture is AARCH64

    def type(self, dtype: DType, lanes: int = 1) -> str:
        dtype = machine_type(dtype)
        if lanes > 1:
            return vector_type(INT32 if dtype is BOOL else dtype, lanes)
        return {BOOL: "bool", FLOAT32: "float", FLOAT64: "double"}.get(dtype, f"{dtype}_t")

    def non_finite(self, is_nan: bool, dtype: DType) -> str:
        suffix = "f" * (dtype is FLOAT32)
        return f'__builtin_nan{suffix}("")' if is_nan else f"__builtin_inf{suffix}()"

    def special(self, expr: Expr) -> Instruction | None:
        op, dtype, spelled = expr.op, expr.dtype, self.type(expr.dtype, expr.lanes)
        if op is Prim.BLOCK:
            return Instruction("block")
        if op is Prim.LANE:
            return Instruction(f"(({spelled}){{{{{', '.join(map(str, range(expr.lanes)))}}}}})")
        if op is Prim.AMEND:
            return self._amended(expr, spelled)
        if expr.lanes > 1:
            return self.table.get((op, dtype, expr.args[0].dtype, expr.lanes)) or self._vector(expr, spelled)
        source = expr.args[0]
        if op is Prim.EXTRACT:
            return Instruction(f"({{0}}[{expr.attr}] != 0)" if dtype is BOOL else f"{{0}}[{expr.attr}]")
        if op is Prim.ANY:
            return self._any(source.lanes)
        if op is Prim.BITCAST and {FLOAT32, FLOAT64} & {dtype, source.dtype}:
            body = f"{spelled} r; __builtin_memcpy(&r, &a, sizeof r); return r;"
            return helper(
                f"{machine_type(source.dtype)}_as_{dtype}", spelled, [self.type(source.dtype)], body
            )
        if op is Prim.FMA and not self._has_fma:
            return None
        # Scalars use the vectors' polynomials too, so that a result does not depend on the element's place.
        if dtype.is_float and op in LIBRARY and op not in POLYNOMIALS.get(dtype, ()):
            return call(f"__builtin_{LIBRARY[op]}{'f' * (dtype is FLOAT32)}", len(expr.args))
        return None

    def _vector(self, expr: Expr, spelled: str) -> Instruction | None:
        op, dtype, lanes, first = expr.op, expr.dtype, expr.lanes, expr.args[0]
        minus = "-" * (dtype is BOOL)
        match op:
            case Prim.PACK:
                return Instruction(
                    f"(({spelled}){{{{{', '.join(f'{minus}{{{i}}}' for i in range(lanes))}}}}})"
                )
            case Prim.SPLAT:
                body = f"return ({spelled}){{{', '.join([minus + 'a'] * lanes)}}};"
                return helper(f"splat_{'mask' if minus else ''}{spelled}", spelled, [self.type(dtype)], body)
            case Prim.SHUFFLE:
                order = ", ".join(map(str, expr.attr))
                indices = self.type(dtype if minus else SIGNED[dtype.bits], lanes)
                return Instruction(f"SHUFFLE({indices}, {{0}}, {{1}}, {order})", (_SHUFFLE,))
            case Prim.LOAD_RUN:
                return self._load(expr, spelled)
            case Prim.WHERE:
                return self._choice(expr, spelled)
            case Prim.BITCAST:
                return Instruction(f"(({spelled}){{0}})")
            case Prim.CAST if not dtype.is_narrow and not first.dtype.is_narrow:
                return Instruction(f"__builtin_convertvector({{0}}, {spelled})")
            case Prim.NOT:
                return Instruction("(~{0})")
            case _ if op in COMPARISONS:
                return Instruction(f"__builtin_convertvector({{0}} {INFIX[op]} {{1}}, {spelled})")
            case _ if (op not in INFIX and op not in PREFIX) or (op is Prim.REM and dtype.is_float):
                return None
        wraps = op in MAY_OVERFLOW and dtype.kind == "int"
        a, b = (f"({self.type(UNSIGNED[dtype.bits], lanes)}){{{i}}}" if wraps else f"{{{i}}}" for i in (0, 1))
        text = f"({PREFIX[op]}{a})" if op in PREFIX else f"({a} {INFIX[op]} {'{1}' if op is Prim.SHL else b})"
        return Instruction(f"(({spelled}){text})" if wraps else text)

    def _choice(self, expr: Expr, spelled: str) -> Instruction:
        if expr.args[0].lanes == 1:
            return Instruction("({0} ? {1} : {2})")
        bits = self.type(SIGNED[expr.dtype.bits], expr.lanes)
        body = f"{bits} m = __builtin_convertvector(a, {bits}); "
        body += f"return ({spelled})((({bits})b & m) | (({bits})c & ~m));"
        return helper(f"where_{spelled}", spelled, [self.type(BOOL, expr.lanes), spelled, spelled], body)

    def _any(self, lanes: int) -> Instruction:
        bits = instructions.sign_bits(self.architecture, "a", lanes)
        bits = bits or " | ".join(f"a[{i}]" for i in range(lanes))
        return helper(f"any_{lanes}", "bool", [self.type(BOOL, lanes)], f"return ({bits}) != 0;")

    def _amended(self, expr: Expr, spelled: str) -> Instruction:
        function, lanes = f"__builtin_{LIBRARY[expr.attr]}f", expr.lanes
        if lanes == 1:
            return Instruction(f"({{2}} ? {function}({{1}}) : {{0}})")
        name, some = f"amend_{expr.attr}_{spelled}", self._any(lanes)
        parameters = [spelled, spelled, self.type(BOOL, lanes)]
        # Out of line, so that the usual path keeps its registers.
        each = f"for (int i = 0; i < {lanes}; ++i) if (c[i]) a[i] = {function}(b[i]); return a;"
        rare = helper(
            f"{name}_lanes", spelled, parameters, each, kind="static __attribute__((noinline, cold))"
        )
        body = f"return {some.spelling.format('c')} ? {rare.spelling.format('a', 'b', 'c')} : a;"
        return helper(name, spelled, parameters, body, *some.definitions, *rare.definitions)

    def _masked(self, value: Expr, is_store: bool) -> Instruction:
        spelled, scalar, lanes = self.type(value.dtype, value.lanes), self.type(value.dtype), value.lanes
        some, mask = self._any(lanes), self.type(BOOL, lanes)
        # gcc 12 vectorises a loop that tests `b[i]`, and then crashes if some of the lanes are constant.
        bits = instructions.sign_bits(self.architecture, "b", lanes)
        each = f"for (int i = 0; i < {lanes}; ++i) if ({f'{bits} >> i & 1' if bits else 'b[i]'})"
        whole = f"if (!{some.spelling.format('~b')})"
        load, store = instructions.masked_moves(self.architecture, spelled, value.dtype.size, lanes) or (
            f"{whole} return *(const unaligned_{spelled}*)a; "
            f"{spelled} r = {{0}}; {each} r[i] = a[i]; return r;",
            f"{each} a[i] = c[i];",
        )
        if is_store:  # a masked store is slow on some processors, so whole vectors avoid it
            body = f"{whole} *(unaligned_{spelled}*)a = c; else {{ {store} }}"
            return helper(f"store_{spelled}", "void", [f"{scalar}*", mask, spelled], body, *some.definitions)
        return helper(f"load_{spelled}", spelled, [f"const {scalar}*", mask], load, *some.definitions)

    def _load(self, expr: Expr, spelled: str) -> Instruction:
        mask, whole = expr.args[1], f"*(const unaligned_{spelled}*)({{2}} + {{0}})"
        if mask.lanes == 1:
            return Instruction(whole if mask is ops.TRUE else f"({{1}} ? {whole} : ({spelled}){{{{0}}}})")
        masked = self._masked(expr, is_store=False)
        return Instruction(masked.spelling.format("{2} + {0}", "{1}"), masked.definitions)

    def store(self, step: kernel.Store) -> Instruction:
        if step.value.lanes == 1:
            return Instruction("{0}[{1}] = {2}")
        if step.mask.lanes == 1:
            return Instruction(
                f"*(unaligned_{self.type(step.value.dtype, step.value.lanes)}*)({{0}} + {{1}}) = {{2}}"
            )
        masked = self._masked(step.value, is_store=True)
        return Instruction(masked.spelling.format("{0} + {1}", "{3}", "{2}"), masked.definitions)

    def frame(self, printed: kernel.Kernel, definitions: list[str], body: list[str]) -> list[str]:
        lines = list(_HEADER)
        for lanes in sorted(kernel.vector_lengths(printed.body)):
            for dtype in _OPERAND_TYPES:
                name, size = vector_type(dtype, lanes), dtype.size * lanes
                lines.append(
                    f"typedef {self.type(dtype)} {name} __attribute__((vector_size({size}))), "
                    f"unaligned_{name} __attribute__((vector_size({size}), aligned(1)));"
                )
        buffers, offsets = printed.buffers + printed.shared, printed.shared_offsets
        parameters = [f"{'const ' * (not b.writable)}{self.element(b)}* restrict {b.name}" for b in buffers]
        parameters += [
            f"{self.type(n.dtype)} {name}" for n, name in zip(printed.numbers, number_names(printed))
        ]
        arguments = [f"a[{i}].pointer" for i in range(len(printed.buffers))]
        arguments += [f"(void*)(scratch + {offset})" for offset in offsets[:-1]]
        arguments += [
            f"a[{i}].{machine_type(n.dtype)}" for i, n in enumerate(printed.numbers, len(printed.buffers))
        ]
        count = len(printed.buffers) + len(printed.numbers)
        return [
            *lines,
            *definitions,
            f"\n__attribute__((noinline)) static void task({', '.join([*parameters, 'int64_t block'])}) {{",
            *body,
            "}\n",
            _RUN_TASKS.format(
                entry=ENTRY,
                blocks_macro=BLOCKS_MACRO,
                count=count,
                scratch=offsets[-1],
                arguments=", ".join([*arguments, "block"]),
            ),
        ]


_SHUFFLE = """#ifdef __clang__
#define SHUFFLE(indices, a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define SHUFFLE(indices, a, b, ...) __builtin_shuffle(a, b, (indices){__VA_ARGS__})
#endif"""
