"""Lets a schedule write kernel IR as straight Python."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import count
from typing import Any

from ricci.ir import ops
from ricci.ir.dtypes import INDEX, INT32, DType
from ricci.ir.expr import Expr, Operand
from ricci.ir.intrinsics import Action
from ricci.ir.kernel import Assign, Barrier, Buffer, Call, For, If, Let, Prefetch, Step, Store, View
from ricci.ir.prims import Prim


class Builder:
    def __init__(self, blocks: Expr, threads: int = 1) -> None:
        self.blocks, self.threads = blocks, threads
        self.block = ops.counter(Prim.BLOCK, "block", 0, blocks.high - 1)
        self.thread = ops.counter(Prim.THREAD, "thread", 0, threads - 1)
        self.resident_blocks = self.cluster = 1
        # Its time is that of the busiest core, and blocks that start early pile up wherever there is room.
        self.needs_idle_cores = False
        self.body: list[Step] = []
        self.buffers: list[Buffer] = []
        self._views: dict[View, View] = {}
        self._numbers = count()

    def _name(self, role: str) -> str:
        """No role is `i`, `u` or `f`, since `i32` would hide WGSL's type."""
        return f"{role}{next(self._numbers)}"

    def shared(self, role: str, dtype: DType, elements: int, boundary: int = Buffer.boundary) -> Buffer:
        self.buffers.append(
            Buffer(self._name(role), dtype, "shared", True, count=elements, boundary=boundary)
        )
        return self.buffers[-1]

    def named(self, view: View) -> View:
        return self._views.setdefault(view, replace(view, name=f"view{len(self._views)}"))

    def let(self, value: Expr) -> Expr:
        """The value as it is at this point, whatever is assigned or stored later."""
        if value.is_const or value.op is Prim.VALUE:
            return value
        symbol = ops.symbol(Prim.VALUE, self._name("v"), value.dtype, value.lanes)
        self.body.append(Let(symbol, value))
        return symbol

    def index(self, value: Expr, below: int | None = None) -> Expr:
        """`let` for an exact integer. With `below`, the caller knows it to lie in range(below)."""
        low, high = (value.low, value.high) if below is None else (0, min(value.high, below - 1))
        symbol = value if value.is_const else ops.counter(Prim.VALUE, self._name("v"), low, high)
        if not symbol.is_const:
            self.body.append(Let(symbol, ops.cast(value, INDEX)))
        return symbol

    def uniform(self, value: Expr) -> Expr:
        """A small index that is the same throughout a subgroup."""
        return self.index(ops.apply(Prim.UNIFORM, ops.cast(value, INT32)), value.high + 1)

    def cursor(self, start: Expr, below: int) -> Expr:
        """A register for an exact integer that stays in range(below)."""
        register = ops.counter(Prim.REGISTER, self._name("r"), 0, max(1, below - 1))
        self.body.append(Let(register, start))
        return register

    def registers(self, values: Iterable[Expr], lanes: int = 1) -> tuple[Expr, ...]:
        lets = [Let(ops.symbol(Prim.REGISTER, self._name("r"), v.dtype, lanes), v) for v in values]
        self.body += lets
        return tuple(let.symbol for let in lets)

    def assign(self, registers: Iterable[Expr], values: Iterable[Expr]) -> None:
        if step := tuple(registers):
            self.body.append(Assign(step, tuple(values)))

    def store(
        self, buffer: Buffer, offset: Expr, value: Expr, mask: Expr = ops.TRUE, atomic: Prim | None = None
    ) -> None:
        if mask is not ops.FALSE:
            self.body.append(Store(buffer, offset, value, mask, atomic))

    def prefetch(self, buffer: Buffer, offset: Expr) -> None:
        self.body.append(Prefetch(buffer, offset))

    def barrier(self, orders_global: bool = False) -> None:
        self.body.append(Barrier(orders_global))

    def call(
        self, action: Action, *operands: Operand, registers: Iterable[Expr] = (), attr: Any = None
    ) -> None:
        self.body.append(Call(action, tuple(map(ops.lift, operands)), tuple(registers), attr))

    @contextmanager
    def _nested(self) -> Iterator[list[Step]]:
        outer, self.body = self.body, []
        yield self.body
        self.body = outer

    def loop(self, start: Operand, stop: Operand, unroll: int = 1) -> Iterator[Expr]:
        """`for i in builder.loop(0, n):` emits a loop. Its Python body runs once, or never if no trip can."""
        start, stop = ops.lift(start), ops.lift(stop)
        trips = stop - start
        if trips.high <= 0 or stop.high <= start.low:
            return
        if trips is ops.ONE:
            yield start
            return
        # Even a counter with one possible value stays a symbol, since the loop is printed with it.
        counter = ops.counter(Prim.VALUE, self._name("k"), start.low, max(stop.high - 1, start.low + 1))
        with self._nested() as body:
            yield ops.const(start.low) if stop.high - start.low == 1 else counter
        self.body.append(For(counter, start, stop, tuple(body), unroll))

    def when(self, condition: Expr) -> Iterator[None]:
        """`for _ in builder.when(c):` emits a branch, in the manner of `loop`."""
        if condition is ops.TRUE:
            yield
        elif condition is not ops.FALSE:
            with self._nested() as body:
                yield
            self.body.append(If(condition, tuple(body)))
