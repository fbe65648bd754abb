"""The vector instructions that C's operators cannot ask for.

They are inline assembly: gcc and clang agree on it, and including immintrin.h would triple compile time.
"""

from ricci.ir.dtypes import FLOAT16, FLOAT32, FLOAT64, INT32, UINT16, UINT32, DType
from ricci.ir.prims import Prim
from ricci.targets.cpu.machine import AARCH64, X86, Architecture
from ricci.targets.dialect import Instruction, call

Table = dict[tuple[Prim, DType, DType, int], Instruction]  # by primitive, result type, operand type and lanes


def vector_type(dtype: DType, lanes: int) -> str:
    return f"{dtype.name[0]}{dtype.bits}x{lanes}"


def helper(
    name: str, result: str, parameters: list[str], body: str, *needs: str, kind: str = "INLINE"
) -> Instruction:
    """A function whose parameters are called a, b, c."""
    listed = ", ".join(f"{spelled} {letter}" for spelled, letter in zip(parameters, "abc"))
    return call(name, len(parameters), *needs, f"{kind} {result} {name}({listed}) {{ {body} }}")


def _assembly(name: str, result: str, operands: list[str], text: str, kind: str) -> Instruction:
    inputs = ", ".join(f'"{kind}"({letter})' for letter in "abc"[: len(operands)])
    return helper(
        name, result, operands, f'{result} r; __asm__("{text}" : "={kind}"(r) : {inputs}); return r;'
    )


def _multiply_add(dtype: DType, lanes: int, text: str, kind: str) -> Table:
    spelled = vector_type(dtype, lanes)
    body = f'__asm__("{text}" : "+{kind}"(c) : "{kind}"(a), "{kind}"(b)); return c;'
    return {(Prim.FMA, dtype, dtype, lanes): helper(f"fma_{spelled}", spelled, [spelled] * 3, body)}


def _multiply_add_in_halves(table: Table, lanes: int) -> Table:
    """Beside a register of float32, float64 takes two."""
    whole, half = vector_type(FLOAT64, lanes), vector_type(FLOAT64, lanes // 2)
    inner = table[Prim.FMA, FLOAT64, FLOAT64, lanes // 2]
    typedef = f"typedef double {half} __attribute__((vector_size({4 * lanes})));"
    parts = [[f"(({half}*)&{name})[{i}]" for name in "abc"] for i in range(2)]
    body = "".join(f"{c} = {inner.spelling.format(a, b, c)}; " for a, b, c in parts) + "return c;"
    both = helper(f"fma_{whole}", whole, [whole] * 3, body, typedef, *inner.definitions)
    return {(Prim.FMA, FLOAT64, FLOAT64, lanes): both}


def table_for(architecture: Architecture) -> Table:
    return _x86(architecture) if architecture in X86 else _neon() if architecture is AARCH64 else {}


def _x86(architecture: Architecture) -> Table:
    table: Table = {}
    features, width = architecture.features, architecture.vector_bytes
    avx, kind = "avx" in features, "v" if width == 64 else "x"

    def binary(op: Prim, dtype: DType, mnemonic: str, size: int = width) -> Instruction:
        lanes = size // dtype.size
        name, spelled = f"{op}_{vector_type(dtype, lanes)}", vector_type(dtype, lanes)
        in_place = helper(
            name, spelled, [spelled] * 2, f'__asm__("{mnemonic} %1, %0" : "+x"(a) : "x"(b)); return a;'
        )
        three_operands = _assembly(name, spelled, [spelled] * 2, f"v{mnemonic} %2, %1, %0", kind)
        return table.setdefault((op, dtype, dtype, lanes), three_operands if avx else in_place)

    for dtype, suffix in ((FLOAT32, "ps"), (FLOAT64, "pd")):
        lanes = width // dtype.size
        spelled = vector_type(dtype, lanes)
        for exact, quick in ((Prim.MAX, Prim.QUICK_MAX), (Prim.MIN, Prim.QUICK_MIN)):
            # x86 gives the second operand if either is NaN. A mask of all ones is a NaN too.
            inner = binary(quick, dtype, f"{exact}{suffix}")
            body = f"return ({spelled})((i{spelled[1:]}){inner.spelling.format('a', 'b')} | (a != a));"
            table[exact, dtype, dtype, lanes] = helper(
                f"{exact}_{spelled}", spelled, [spelled] * 2, body, *inner.definitions
            )
        unary = {Prim.SQRT: f"sqrt{suffix}"}
        if "sse4.1" in features:
            mnemonic = "rndscale" if width == 64 else "round"
            unary |= {
                op: f"{mnemonic}{suffix} ${8 + i}," for i, op in enumerate((Prim.RINT, Prim.FLOOR, Prim.CEIL))
            }
        for op, text in unary.items():
            table[op, dtype, dtype, lanes] = _assembly(
                f"{op}_{spelled}", spelled, [spelled], f"{'v' * avx}{text} %1, %0", kind
            )
    for size in {width, max(16, width // 2)}:  # beside float64, words fill half a register
        binary(Prim.MULTIPLY_PAIRS, UINT32, "pmuludq", size)
    if "fma" in features:
        for dtype, suffix, size in (
            (FLOAT64, "pd", width),
            (FLOAT32, "ps", width),
            (FLOAT32, "ps", width // 2),
        ):
            table |= _multiply_add(dtype, size // dtype.size, f"vfmadd231{suffix} %2, %1, %0", kind)
        table |= _multiply_add_in_halves(table, width // 4)
    if "sse4.1" in features:
        binary(Prim.MAX, INT32, "pmaxsd")
        binary(Prim.MIN, INT32, "pminsd")
    if "f16c" in features:
        lanes = width // 4
        wide, half = vector_type(FLOAT32, lanes), vector_type(UINT16, lanes)
        table[Prim.CAST, FLOAT32, FLOAT16, lanes] = _assembly(
            "from_half", wide, [half], "vcvtph2ps %1, %0", kind
        )
        table[Prim.CAST, FLOAT16, FLOAT32, lanes] = _assembly(
            "to_half", half, [wide], "vcvtps2ph $0, %1, %0", kind
        )
    return table


def _neon() -> Table:
    table: Table = {}
    floats = {Prim.MAX: "fmax", Prim.MIN: "fmin", Prim.QUICK_MAX: "fmax", Prim.QUICK_MIN: "fmin"}
    unary = {Prim.SQRT: "fsqrt", Prim.RINT: "frintn", Prim.FLOOR: "frintm", Prim.CEIL: "frintp"}
    for dtype, shape in ((FLOAT32, "4s"), (FLOAT64, "2d"), (INT32, "4s")):
        lanes = 16 // dtype.size
        spelled, registers = vector_type(dtype, lanes), [f"%{i}.{shape}" for i in range(3)]
        for op, mnemonic in (
            floats | unary if dtype.is_float else {Prim.MAX: "smax", Prim.MIN: "smin"}
        ).items():
            count = 1 if op in unary else 2
            text = f"{mnemonic} {', '.join(registers[: count + 1])}"
            table[op, dtype, dtype, lanes] = _assembly(
                f"{op}_{spelled}", spelled, [spelled] * count, text, "w"
            )
    for dtype, lanes, letter in ((FLOAT64, 2, "d"), (FLOAT32, 4, "s"), (FLOAT32, 2, "s")):
        table |= _multiply_add(
            dtype, lanes, f"fmla {', '.join(f'%{i}.{lanes}{letter}' for i in range(3))}", "w"
        )
    return table | _multiply_add_in_halves(table, 4)


def masked_moves(architecture: Architecture, spelled: str, size: int, lanes: int) -> tuple[str, str] | None:
    """The bodies of a load and a store that touch only the lanes of mask `b`, at address `a`."""
    if size != 4 or 4 * lanes != architecture.vector_bytes or "avx" not in architecture.features:
        return None
    floats = f"f32x{lanes}"
    if lanes == 8:
        load = f"__builtin_ia32_maskloadps256((const {floats}*)a, b)"
        return f"return ({spelled}){load};", f"__builtin_ia32_maskstoreps256(({floats}*)a, b, ({floats})c);"
    mask = "__builtin_ia32_cvtd2mask512(b)"
    load = f"__builtin_ia32_loadups512_mask((const float*)a, ({floats}){{0}}, {mask})"
    return f"return ({spelled}){load};", f"__builtin_ia32_storeups512_mask((float*)a, ({floats})c, {mask});"


def sign_bits(architecture: Architecture, mask: str, lanes: int) -> str | None:
    """The lanes of `mask` as the bits of an integer."""
    if architecture not in X86:
        return None
    return {
        4: f"__builtin_ia32_movmskps((f32x4){mask})",
        8: f"__builtin_ia32_movmskps256((f32x8){mask})",
        16: f"__builtin_ia32_cvtd2mask512({mask})",
    }.get(lanes)
