"""CUDA C++. It includes no header: what the headers would offer is a line of PTX."""

from typing import ClassVar

from ricci.ir import kernel
from ricci.ir.dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, INT32, INT64, TFLOAT32, UINT32, UINT64, DType
from ricci.ir.expr import Expr
from ricci.ir.prims import Prim
from ricci.targets.cuda.intrinsics import INLINE, TENSOR_MAP, intrinsic, value_of
from ricci.targets.dialect import ENTRY, LIBRARY, Instruction, call, machine_type, number_names
from ricci.targets.thread_dialect import ThreadDialect, shuffled_operand

_MINUS_ONE = INLINE + "unsigned minus_one() { return 0u - gridDim.y; }"  # grids have one dimension
_BITCASTS = {
    (FLOAT32, True): "__uint_as_float({0})",
    (FLOAT32, False): "__float_as_uint({0})",
    (FLOAT64, True): "__longlong_as_double({0})",
    (FLOAT64, False): "__double_as_longlong({0})",
}


def _hidden_negation(expr: Expr) -> str | None:
    """ptxas 13.0 drops an operand's minus sign when it joins two integer minima or maxima into VIMNMX3.

    So a negation is a product with a -1 that it cannot see. That is one instruction, as a subtraction is.
    GPUs before sm_90 lack VIMNMX3, but the driver's own ptxas compiles their PTX for those that have it.
    """
    if not expr.dtype.is_integer or expr.dtype.bits > 32:
        return None
    constants = [arg.attr if arg.is_const else None for arg in expr.args]
    match expr.op:
        case Prim.NEG:
            return "(unsigned){0} * minus_one()"
        case Prim.SUB if constants[1] is None and (expr.dtype.kind != "index" or constants[0] == 0):
            return "(unsigned){0} + (unsigned){1} * minus_one()"
        case Prim.MUL if -1 in constants:
            return f"(unsigned){{{1 - constants.index(-1)}}} * minus_one()"
        case Prim.BIT_NOT:
            return "(unsigned){0} ^ minus_one()"
    return None


def _wait(printed: kernel.Kernel) -> str:
    """The next kernel may start only once this one has waited, so no more than two are ever under way.

    Restricted pointers are operands, since "memory" covers only what the instruction could know of.
    """
    written = ", ".join(f'"l"({buffer.name})' for buffer in printed.buffers if buffer.writable)
    return (
        f'  asm volatile("griddepcontrol.wait; griddepcontrol.launch_dependents;" : : {written} : "memory");'
    )


class Cuda(ThreadDialect):
    has_quick_exp2 = True
    cuts_quotient_chains = True  # NVRTC 13.0 takes minutes for 16 of `t * 9 / 10`
    barrier = "__syncthreads();"
    thread, block = "threadIdx.x", "blockIdx.x"
    function_prefix = INLINE
    names: ClassVar = {
        **{"bool": "bool", "float32": "float", "float64": "double"},
        **{"int8": "signed char", "int16": "short", "int32": "int", "int64": "long long"},
        **{
            "uint8": "unsigned char",
            "uint16": "unsigned short",
            "uint32": "unsigned",
            "uint64": "unsigned long long",
        },
    }
    vector_names: ClassVar = names | {"uint32": "uint", "int64": "longlong", "uint64": "ulonglong"}

    def __init__(self, version: int) -> None:
        self.version = version
        self.table = {
            (Prim.CAST, FLOAT32, FLOAT16): value_of("cvt.f32.f16", "f", "h"),
            (Prim.CAST, FLOAT16, FLOAT32): value_of("cvt.rn.f16.f32", "h", "f"),
            (Prim.RSQRT, FLOAT32, FLOAT32): call("rsqrtf", 1),
            (Prim.QUICK_EXP2, FLOAT32, FLOAT32): value_of("ex2.approx.ftz.f32", "f", "f"),
            (Prim.QUICK_RECIPROCAL, FLOAT32, FLOAT32): value_of("rcp.approx.ftz.f32", "f", "f"),
            (Prim.UNIFORM, INT32, INT32): Instruction("__shfl_sync(0xffffffffu, {0}, 0)"),
            (Prim.OPAQUE, UINT32, UINT32): value_of("mov.b32", "r", "r"),
            (Prim.OPAQUE, UINT64, UINT64): value_of("mov.b64", "l", "l"),
            **{(op, t, t): call(op, 2) for op in (Prim.MAX, Prim.MIN) for t in (INT32, INT64)},
        }
        if version >= 80:
            for dtype, name in ((FLOAT16, "f16"), (BFLOAT16, "bf16")):
                pair = value_of(f"cvt.rn.{name}x2.f32", "r", "f", "f")
                self.table[Prim.NARROW_PAIR, UINT32, dtype] = pair.taking("{1}", "{0}")
            # The conversion of a pair runs at full rate, unlike that of a single value.
            self.table[Prim.CAST, BFLOAT16, FLOAT32] = pair.taking("0.0f", "{0}").inside(
                "((unsigned short){})"
            )
            rounded = value_of("cvt.rna.tf32.f32", "r", "f")
            self.table[Prim.CAST, TFLOAT32, FLOAT32] = rounded.inside("__uint_as_float({})")
            for op in (Prim.MAX, Prim.MIN):
                self.table[op, FLOAT32, FLOAT32] = value_of(f"{op}.NaN.f32", "f", "f", "f")

    def special(self, expr: Expr) -> Instruction | None:
        op, dtype, spelled = expr.op, expr.dtype, self.type(expr.dtype)
        if not expr.args:
            return super().special(expr)
        if op is Prim.ADDRESS:
            shared = f"((unsigned)__cvta_generic_to_shared({{1}}) + (unsigned){{0}} * {expr.attr.dtype.size})"
            return Instruction(shared if expr.attr.space == "shared" else "((unsigned long long)({1} + {0}))")
        source = expr.attr if op is Prim.NARROW_PAIR else expr.args[0].dtype
        if op is Prim.SWAP_THREADS:
            carried = shuffled_operand(dtype)
            return Instruction(f"(({spelled})__shfl_xor_sync(0xffffffffu, {carried}, {expr.attr}))")
        cast = _BITCASTS.get((machine_type(dtype), True)) or _BITCASTS.get((machine_type(source), False))
        if op is Prim.BITCAST and cast:
            return Instruction(f"(({spelled}){cast})")
        if op in LIBRARY and dtype.is_float:
            return call(LIBRARY[op] + "f" * (dtype is FLOAT32), len(expr.args))
        if negation := _hidden_negation(expr):
            return Instruction(f"(({spelled})({negation}))", (_MINUS_ONE,))
        return self.table.get((op, dtype, source)) or super().special(expr)

    def intrinsic(self, step: kernel.Call) -> Instruction:
        return intrinsic(step, self.version)

    def vector(self, spelled: str, lanes: str) -> str:
        return f"make_{spelled}({lanes})"

    def non_finite(self, is_nan: bool, dtype: DType) -> str:
        return f"(({self.type(dtype)})__uint_as_float({'0x7fc00000' if is_nan else '0x7f800000'}u))"

    def native_atomic(self, op: Prim, dtype: DType, space: str) -> Instruction | None:
        if op is Prim.ADD and dtype is INT64:
            return Instruction("atomicAdd((unsigned long long*)({0}), (unsigned long long){1})")
        exists = op is Prim.ADD or (dtype.is_integer and op is not Prim.MUL)
        return call(f"atomic{op.title()}", 2) if exists else None

    def compare_and_swap(self, bits: int, space: str) -> Instruction:
        return call("atomicCAS", 3)

    def frame(self, printed: kernel.Kernel, definitions: list[str], body: list[str]) -> list[str]:
        parameters = [self._pointer(buffer, printed.waits) for buffer in printed.buffers]
        parameters += [
            f"{self.type(n.dtype)} {name}" for n, name in zip(printed.numbers, number_names(printed))
        ]
        parameters += [f"const __grid_constant__ TensorMap {view.name}" for view in printed.views]
        resident = f", {printed.resident_blocks}" * (printed.resident_blocks > 1 or printed.is_pooled)
        cluster = f" __cluster_dims__({printed.cluster}, 1, 1)" * (printed.cluster > 1)
        return [
            *[TENSOR_MAP] * bool(printed.views),
            *definitions,
            f'extern "C" __global__ void __launch_bounds__({printed.threads}{resident}){cluster}',
            f"{ENTRY}({', '.join(parameters)}) {{",
            *self._shared(printed),
            *[_wait(printed)] * printed.waits,
            *body,
            "}",
        ]

    def _pointer(self, buffer: kernel.Buffer, waits: bool) -> str:
        """`const __restrict__` says that memory is constant from the start, so a load could pass the wait."""
        is_restricted = buffer.writable or not waits
        qualified = f"{'const ' * (not buffer.writable)}{self.element(buffer)}*"
        return f"{qualified}{' __restrict__' * is_restricted} {buffer.name}"

    def _shared(self, printed: kernel.Kernel) -> list[str]:
        if not printed.is_pooled:
            return [
                f"  __shared__ __align__(16) {self.element(b)} {b.name}[{b.count}];" for b in printed.shared
            ]
        return ["  extern __shared__ __align__(1024) unsigned char pool[];"] + [
            f"  {self.element(b)}* const {b.name} = ({self.element(b)}*)(pool + {offset});"
            for b, offset in zip(printed.shared, printed.shared_offsets)
        ]
