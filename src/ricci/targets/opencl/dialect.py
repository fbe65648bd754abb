"""OpenCL C 1.2, with neither half-precision arithmetic nor subgroups, which many devices lack."""

import re
from typing import ClassVar

from ricci.ir import kernel
from ricci.ir.dtypes import FLOAT64, INT32, DType
from ricci.ir.expr import Expr
from ricci.ir.prims import Prim
from ricci.targets.dialect import ENTRY, Instruction, call
from ricci.targets.thread_dialect import FUNCTIONS, ThreadDialect

_NEEDS_FLOAT64 = "#pragma OPENCL EXTENSION cl_khr_fp64 : enable"
_NEEDS_WIDE_ATOMICS = "#pragma OPENCL EXTENSION cl_khr_int64_base_atomics : enable"


def extensions(source: str) -> list[str]:
    """Those that a device must have to build it."""
    return re.findall(r"(?m)^#pragma OPENCL EXTENSION (\w+) : enable", source)


class OpenCL(ThreadDialect):
    barrier = "barrier(CLK_LOCAL_MEM_FENCE);"
    closes_with_barriers = True
    global_barrier = "barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);"
    thread, block, bitcast = "get_local_id(0)", "get_group_id(0)", "as_{}({})"
    long_suffix = "L"
    spaces: ClassVar = {"global": "__global ", "shared": "__local "}
    names: ClassVar = {
        **{"bool": "bool", "float32": "float", "float64": "double"},
        **{"int8": "char", "int16": "short", "int32": "int", "int64": "long"},
        **{"uint8": "uchar", "uint16": "ushort", "uint32": "uint", "uint64": "ulong"},
    }
    vector_names: ClassVar = names

    def special(self, expr: Expr) -> Instruction | None:
        op, dtype = expr.op, expr.dtype
        if dtype.is_float and (op in FUNCTIONS or op is Prim.RSQRT):
            return call(FUNCTIONS.get(op, op), len(expr.args))
        return super().special(expr)

    def vector(self, spelled: str, lanes: str) -> str:
        return f"(({spelled})({lanes}))"

    def non_finite(self, is_nan: bool, dtype: DType) -> str:
        return f"(({self.type(dtype)}){'NAN' if is_nan else 'INFINITY'})"

    def native_atomic(self, op: Prim, dtype: DType, space: str) -> Instruction | None:
        if op is Prim.ADD and dtype.is_integer and dtype.bits == 64:
            return call("atom_add", 2, _NEEDS_WIDE_ATOMICS)
        return call(f"atomic_{op}", 2) if dtype is INT32 and op is not Prim.MUL else None

    def compare_and_swap(self, bits: int, space: str) -> Instruction:
        return call("atomic_cmpxchg", 3) if bits == 32 else call("atom_cmpxchg", 3, _NEEDS_WIDE_ATOMICS)

    def frame(self, printed: kernel.Kernel, definitions: list[str], body: list[str]) -> list[str]:
        parameters = map(" ".join, self.parameters(printed, " restrict"))
        return [
            "#pragma OPENCL FP_CONTRACT OFF",
            *[_NEEDS_FLOAT64] * any(expr.dtype is FLOAT64 for expr in kernel.nodes(printed.body)),
            *definitions,
            f"__kernel __attribute__((reqd_work_group_size({printed.threads}, 1, 1)))",
            f"void {ENTRY}({', '.join(parameters)}) {{",
            *(
                f"  __local {self.element(b)} {b.name}[{b.count}] __attribute__((aligned(16)));"
                for b in printed.shared
            ),
            *body,
            "}",
        ]
