"""HIP. hiprtc supplies its headers, and one text serves waves of either width."""

from typing import ClassVar

from ricci.ir import kernel
from ricci.ir.dtypes import FLOAT16, FLOAT32, INT32, INT64, DType
from ricci.ir.expr import Expr
from ricci.ir.prims import Prim
from ricci.targets.cuda.dialect import Cuda
from ricci.targets.dialect import ENTRY, Instruction, call
from ricci.targets.thread_dialect import FUNCTIONS, ThreadDialect, shuffled_operand

_TABLE = {
    (Prim.CAST, FLOAT32, FLOAT16): Instruction("((float)__builtin_bit_cast(_Float16, (unsigned short){0}))"),
    (Prim.CAST, FLOAT16, FLOAT32): Instruction("__builtin_bit_cast(unsigned short, (_Float16){0})"),
    (Prim.RSQRT, FLOAT32, FLOAT32): call("rsqrtf", 1),
    (Prim.QUICK_EXP2, FLOAT32, FLOAT32): call("__builtin_amdgcn_exp2f", 1),
    (Prim.QUICK_RECIPROCAL, FLOAT32, FLOAT32): call("__builtin_amdgcn_rcpf", 1),
}


class Hip(ThreadDialect):
    has_quick_exp2 = True
    barrier = "__syncthreads();"
    thread, block, bitcast = "threadIdx.x", "blockIdx.x", "__builtin_bit_cast({}, {})"
    function_prefix = "__device__ inline "
    names: ClassVar = Cuda.names
    vector_names: ClassVar = Cuda.vector_names

    def special(self, expr: Expr) -> Instruction | None:
        op, dtype, spelled = expr.op, expr.dtype, self.type(expr.dtype)
        if not expr.args:
            return super().special(expr)
        if op is Prim.SWAP_THREADS:
            carried = shuffled_operand(dtype)
            return Instruction(f"(({spelled})__shfl_xor({carried}, {expr.attr}))")
        if op in FUNCTIONS and dtype.is_float:
            return call(FUNCTIONS[op] + "f" * (dtype is FLOAT32), len(expr.args))
        return _TABLE.get((op, dtype, expr.args[0].dtype)) or super().special(expr)

    def vector(self, spelled: str, lanes: str) -> str:
        return f"make_{spelled}({lanes})"

    def non_finite(self, is_nan: bool, dtype: DType) -> str:
        value = '__builtin_nanf("")' if is_nan else "__builtin_inff()"
        return f"(({self.type(dtype)}){value})"

    def native_atomic(self, op: Prim, dtype: DType, space: str) -> Instruction | None:
        if op is Prim.ADD and dtype is INT64:
            return Instruction("atomicAdd((unsigned long long*)({0}), (unsigned long long){1})")
        exists = op is Prim.ADD or (dtype is INT32 and op is not Prim.MUL)
        return call(f"atomic{op.title()}", 2) if exists else None

    def compare_and_swap(self, bits: int, space: str) -> Instruction:
        return call("atomicCAS", 3)

    def frame(self, printed: kernel.Kernel, definitions: list[str], body: list[str]) -> list[str]:
        parameters = map(" ".join, self.parameters(printed, " __restrict__"))
        return [
            "#pragma clang fp contract(off)",
            *definitions,
            # A second bound would count waves, and not blocks as CUDA's does.
            f'extern "C" __global__ void __launch_bounds__({printed.threads})',
            f"{ENTRY}({', '.join(parameters)}) {{",
            *(
                f"  __shared__ __attribute__((aligned(16))) {self.element(b)} {b.name}[{b.count}];"
                for b in printed.shared
            ),
            *body,
            "}",
        ]
