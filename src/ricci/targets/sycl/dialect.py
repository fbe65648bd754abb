"""SYCL 2020, on unified shared memory. The entry is a host function that submits the kernel to a queue."""

import hashlib
import re
from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar

from ricci.ir import kernel
from ricci.ir.dtypes import FLOAT16, FLOAT32, FLOAT64, DType
from ricci.ir.expr import Expr
from ricci.ir.prims import Prim
from ricci.targets.dialect import ENTRY, Instruction, call
from ricci.targets.thread_dialect import FUNCTIONS, ThreadDialect, shuffled_operand

_ATOMIC = """\
template <class T> static auto atomically(T* address) {
  return sycl::atomic_ref<T, sycl::memory_order::relaxed, sycl::memory_scope::device>(*address);
}"""
_COMPARE_AND_SWAP = """\
template <class T> static T compare_and_swap(T* address, T expected, T value) {
  atomically(address).compare_exchange_strong(expected, value);
  return expected;
}"""
_SLOT = """\
template <class T> static T slot(const std::uint64_t* slots, int place) {
  T value;
  std::memcpy(&value, slots + place, sizeof value);
  return value;
}"""
_CONVERSIONS = {
    (FLOAT32, FLOAT16): Instruction("((float)sycl::bit_cast<sycl::half>((uint16_t){0}))"),
    (FLOAT16, FLOAT32): Instruction("sycl::bit_cast<uint16_t>(sycl::half({0}))"),
}


def host_source() -> str:
    return Path(__file__).with_name("host.cpp").read_text()


def joined_source(sources: Sequence[str]) -> str:
    """The host's functions, the kernels, and `ricci_entry`, which gives a kernel by its place here.

    One compile of all takes little longer than one of any. Each has a namespace for its own functions.
    """
    names = [f"kernel_{hashlib.sha256(source.encode()).hexdigest()[:16]}" for source in sources]
    parts = (
        f"#define {ENTRY} {name}_entry\nnamespace {name} {{\n{source}\n}}\n#undef {ENTRY}"
        for name, source in dict(zip(names, sources)).items()
    )
    entries = "".join(f"{name}::{name}_entry, " for name in names)
    return "\n".join(
        [
            host_source(),
            *parts,
            f"static const Entry ENTRIES[] = {{{entries}nullptr}};",
            'extern "C" Entry ricci_entry(int place) { return ENTRIES[place]; }\n',
        ]
    )


def aspects(source: str) -> list[str]:
    """What a device must have to run it, beyond unified shared memory."""
    subgroups = [f"subgroups of {size}" for size in re.findall(r"reqd_sub_group_size\((\d+)\)", source)]
    return subgroups + ["fp64"] * bool(re.search(r"\bdouble\b", source))


def _local_memory(buffer: kernel.Buffer) -> str:
    """In elements of 16 bytes, for their alignment."""
    count = -(-buffer.count * buffer.dtype.size // 16)
    return f"    sycl::local_accessor<sycl::uint4> {buffer.name}_memory({count}, handler);"


class Sycl(ThreadDialect):
    barrier = "sycl::group_barrier(item.get_group());"
    thread, block, bitcast = "item.get_local_id(0)", "item.get_group(0)", "sycl::bit_cast<{}>({})"
    function_prefix = "static "
    names: ClassVar = {
        **{"bool": "bool", "float32": "float", "float64": "double"},
        **{f"{kind}{bits}": f"{kind}{bits}_t" for kind in ("int", "uint") for bits in (8, 16, 32, 64)},
    }

    def __init__(self, subgroup: int) -> None:
        self.subgroup = subgroup

    def type(self, dtype: DType, lanes: int = 1) -> str:
        return super().type(dtype) if lanes == 1 else f"sycl::vec<{super().type(dtype)}, {lanes}>"

    def special(self, expr: Expr) -> Instruction | None:
        op, dtype, spelled = expr.op, expr.dtype, self.type(expr.dtype)
        if op is Prim.SWAP_THREADS:
            carried = shuffled_operand(dtype)
            swap = f"sycl::permute_group_by_xor(item.get_sub_group(), {carried}, {expr.attr})"
            return Instruction(f"(({spelled}){swap})")
        if op is Prim.CAST:
            source = expr.args[0].dtype
            if dtype in (FLOAT32, FLOAT64) and source.is_integer and source.kind != "uint":
                # LLVM narrows what can only be 0 or -1 to one bit, and SPIR-V's translator makes 1.0 of that.
                # This conversion is a call, which LLVM leaves alone.
                return Instruction(f"sycl::vec<{self.type(source)}, 1>({{0}}).convert<{spelled}>()[0]")
            return _CONVERSIONS.get((dtype, source))
        if op is Prim.EXTRACT:
            return Instruction(f"{{0}}[{expr.attr}]")
        if dtype.is_float and (op in FUNCTIONS or op is Prim.RSQRT):
            return call(f"sycl::{FUNCTIONS.get(op, op)}", len(expr.args))
        return super().special(expr)

    def vector(self, spelled: str, lanes: str) -> str:
        return f"{spelled}({lanes})"

    def non_finite(self, is_nan: bool, dtype: DType) -> str:
        return f"std::numeric_limits<{self.type(dtype)}>::{'quiet_NaN' if is_nan else 'infinity'}()"

    def native_atomic(self, op: Prim, dtype: DType, space: str) -> Instruction | None:
        exists = op is Prim.ADD or (dtype.is_integer and op is not Prim.MUL)  # the others would drop a NaN
        return Instruction(f"atomically({{0}}).fetch_{op}({{1}})", (_ATOMIC,)) if exists else None

    def compare_and_swap(self, bits: int, space: str) -> Instruction:
        return call("compare_and_swap", 3, _ATOMIC, _COMPARE_AND_SWAP)

    def frame(self, printed: kernel.Kernel, definitions: list[str], body: list[str]) -> list[str]:
        parameters, threads = self.parameters(printed), printed.threads
        shuffles = any(e.op is Prim.SWAP_THREADS for e in kernel.nodes(printed.body))
        width = f" [[sycl::reqd_sub_group_size({self.subgroup})]]" * shuffles
        # The runtime finds kernels by name, among those of every library in the process.
        shape = parameters, threads, width, printed.shared_offsets
        unique = f"kernel_{hashlib.sha256(repr([shape, definitions, body]).encode()).hexdigest()[:24]}"
        return [
            "#include <cstring>",
            "#include <sycl/sycl.hpp>",
            "#pragma clang fp contract(off)",
            _SLOT,
            *definitions,
            f"class {unique};",
            f'extern "C" void {ENTRY}(sycl::queue* queue, std::size_t blocks, const std::uint64_t* slots) {{',
            *(
                f"  const auto {name} = slot<{kind}>(slots, {i});"
                for i, (kind, name) in enumerate(parameters)
            ),
            "  queue->submit([&](sycl::handler& handler) {",
            *map(_local_memory, printed.shared),
            f"    handler.parallel_for<{unique}>(sycl::nd_range<1>(blocks * {threads}, {threads}),",
            f"        [=](sycl::nd_item<1> item) [[sycl::reqd_work_group_size({threads})]]{width} {{",
            *(
                f"      const auto {b.name} = ({self.element(b)}*)&{b.name}_memory[0];"
                for b in printed.shared
            ),
            *(f"    {line}" for line in body),
            "    });",
            "  });",
            "}",
        ]
