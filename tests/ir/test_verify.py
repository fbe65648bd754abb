"""The verifier accepts good IR, and names each way in which IR can be bad."""

from dataclasses import replace

import pytest

from ricci.errors import InternalError
from ricci.ir import ops
from ricci.ir.dtypes import FLOAT16, FLOAT32, INT32
from ricci.ir.expr import Expr, node
from ricci.ir.kernel import Assign, Barrier, Buffer, For, If, Kernel, Let, Step, Store
from ricci.ir.prims import Prim
from ricci.ir.tensor import Map, Program, Statement, Write, tensor_over
from ricci.ir.verify import verify_kernel, verify_program

N, M = ops.axis("N", ops.const(4)), ops.axis("M", ops.const(5))
x, y, z = (tensor_over(name, FLOAT32, [N]) for name in "xyz")
element, integer = x.read([N]), ops.cast(N, INT32)
half = ops.cast(element, FLOAT16)
copy = Map((y,), (N,), (element,))
write = Write((replace(x, replaces=x),), (N,), (element,), (N,), ops.TRUE, None)


def _giving(value: Expr) -> list[Statement]:
    return [replace(copy, values=(value,))]


_BAD_PROGRAMS = {
    "a read of the wrong rank": _giving(x.read([N, N])),
    "a subscript that is no index": _giving(x.read([integer])),
    "operands of different types": _giving(node(Prim.ADD, FLOAT32, (element, integer))),
    "a condition that is no bool": _giving(node(Prim.WHERE, FLOAT32, (integer, element, element))),
    "arithmetic in a narrow float": _giving(half + half),
    "a function of an integer": _giving(node(Prim.EXP, INT32, (integer,))),
    "an unbound axis": _giving(x.read([M])),
    "a value of the wrong type": _giving(integer),
    "undefined or overwritten": [write, copy],
    "an axis stands twice": [replace(copy, axes=(N, N))],
    "defined twice": [copy, copy],
    "differ in number": [replace(copy, results=(y, z))],
    "a write of the wrong type": [copy, replace(write, values=(integer,))],
    "a wrong shape": [replace(copy, axes=(N, M))],
    "an undefined output": [],
}


def test_a_good_program_passes_until_its_input_is_taken_away() -> None:
    program = Program((x,), (copy, write), (y,))
    verify_program(program)
    with pytest.raises(InternalError, match="undefined or overwritten"):
        verify_program(replace(program, inputs=()))


@pytest.mark.parametrize("problem", _BAD_PROGRAMS)
def test_bad_programs(problem: str) -> None:
    with pytest.raises(InternalError, match=problem):
        verify_program(Program((x,), tuple(_BAD_PROGRAMS[problem]), (y,)))


source, result = Buffer("source", FLOAT32), Buffer("result", FLOAT32, writable=True)
thread, counter = ops.counter(Prim.THREAD, "thread", 0, 31), ops.counter(Prim.VALUE, "i", 0, 31)
value, register = ops.symbol(Prim.VALUE, "v", FLOAT32), ops.symbol(Prim.REGISTER, "r", FLOAT32)
loaded = source.load(thread)

_BAD_KERNELS: list[tuple[str, list[Step]]] = [
    ("tensor IR in a kernel", [Let(value, element)]),
    ("an undeclared buffer", [Let(value, Buffer("other", FLOAT32).load(thread))]),
    ("vectors of different lengths", [Let(value, source.load(ops.lane(4)) + source.load(ops.lane(8)))]),
    ("an unbound symbol", [Store(result, thread, value)]),
    ("an unbound symbol", [If(thread < 1, (Let(value, loaded),)), Store(result, thread, value)]),
    ("an unbound symbol", [For(counter, ops.ZERO, thread, ()), Store(result, counter, loaded)]),
    ("a value of the wrong type", [Let(value, thread)]),
    ("a value of the wrong type", [Let(register, loaded), Assign((register,), (source.load(ops.lane(4)),))]),
    ("no register", [Let(value, loaded), Assign((value,), (loaded,))]),
    ("a store that is not allowed", [Store(source, thread, loaded)]),
    ("a store of the wrong type", [Store(result, thread, thread)]),
    ("control by a vector", [If(ops.lane(4) < 2, ())]),
    ("a barrier that some threads skip", [If(thread < 1, (Barrier(),))]),
    ("a barrier that some threads skip", [For(counter, ops.ZERO, thread, (Barrier(),))]),
]


@pytest.mark.parametrize(("problem", "body"), _BAD_KERNELS)
def test_bad_kernels(problem: str, body: list[Step]) -> None:
    with pytest.raises(InternalError, match=problem):
        verify_kernel(Kernel((source, result), (), (), tuple(body), threads=32))
