"""Recognises a program that is one product of matrices, with scales and a bias that CUTLASS can apply."""

from dataclasses import dataclass, replace
from itertools import permutations
from typing import NamedTuple

from ricci.cutlass.instances import NONE, bias_type
from ricci.ir import monoids, ops
from ricci.ir.dtypes import FLOAT32, INT32
from ricci.ir.expr import Expr, Rewriter, substitute
from ricci.ir.interpreter import Bindings, value_of
from ricci.ir.prims import Prim
from ricci.ir.tensor import Map, Program, Reduce, Tensor, own_indices


class Operand(NamedTuple):
    handle: int  # among the program's inputs, and then its result
    dtype: str
    strides: tuple[int, ...]  # along M, N and K
    is_aligned: bool


@dataclass(frozen=True)
class Gemm:
    sizes: tuple[int, ...]  # M, N, K
    a: Operand
    b: Operand
    d: Operand
    alpha: float = 1.0
    scaling: str = NONE
    scale_a: Operand | None = None
    scale_b: Operand | None = None
    bias: Operand | None = None


class _Mismatch(Exception):
    pass


def _require(holds: object) -> None:
    if not holds:
        raise _Mismatch


def gemm_of(program: Program, sizes: Bindings) -> Gemm | None:
    if not program.statements or not isinstance(product := program.statements[0], Reduce):
        return None
    try:
        return _Matcher(program, product, sizes).gemm()
    except _Mismatch:
        return None


def _widened(value: Expr) -> Expr:
    return value.args[0] if value.op is Prim.CAST and value.dtype is FLOAT32 else value


class _Matcher:
    def __init__(self, program: Program, product: Reduce, sizes: Bindings) -> None:
        _require(product.monoid is monoids.SUM and (len(product.axes), len(product.reduced)) == (2, 1))
        _require(len(program.outputs) == 1 and product.results[0].dtype in (FLOAT32, INT32))
        self.program, self.product, self.sizes = program, product, sizes
        self.extents = tuple(int(value_of(ops.extent(axis), sizes)) for axis in product.domain)
        self.point = own_indices(product.axes)
        self.sums = product.results[0].read(self.point)

    def gemm(self) -> Gemm:
        (output,), (term,) = self.program.outputs, self.product.values
        _require(term.op is Prim.MUL and all(factor.op is Prim.CAST for factor in term.args))
        a, b = (self._operand(factor.args[0]) for factor in term.args)
        a, b = (b, a) if a.strides[1] or b.strides[0] else (a, b)
        _require(not (a.strides[1] or b.strides[0]) and (a.dtype == "int8" or term.dtype is FLOAT32))
        value = self._result(output)
        # To 8 bits, and from floats to integers, CUTLASS converts by other rules than the notation's.
        _require(value is self.sums or (output.dtype.is_float and output.dtype.size in (2, 4)))
        d = self._placed(output, self.point, len(self.program.inputs))
        value = value.args[0] if value.op is Prim.CAST else value
        return self._with_epilogue(Gemm(self.extents, a, b, d), _widened(value))

    def _result(self, output: Tensor) -> Expr:
        """In terms of the sums and the inputs."""
        values = {self.product.results[0]: self.sums}

        def inlined(old: Expr, new: Expr) -> Expr:
            if new.op is Prim.READ and new.attr in values:
                _require(new.args == self.point)
                return values[new.attr]
            return new

        for statement in self.program.statements[1:]:
            _require(
                isinstance(statement, Map) and statement.results[0].shape == self.product.results[0].shape
            )
            value = substitute(statement.values[0], dict(zip(statement.axes, self.point)))
            _require(not statement.has_checks)
            values[statement.results[0]] = Rewriter(inlined)(value)
        _require(output in values)
        return values[output]

    def _with_epilogue(self, gemm: Gemm, value: Expr) -> Gemm:
        if value.op is Prim.ADD and value.dtype is FLOAT32:
            value, offset = sorted(value.args, key=self._is_input)
            gemm = replace(gemm, bias=(bias := self._operand(_widened(offset))))
            _require(bias.dtype == bias_type(gemm.d.dtype) and self._runs_along(bias, 1))
        factors = list(map(_widened, ops.operands_of(Prim.MUL, value) if value.dtype is FLOAT32 else [value]))
        constants, scales = [f for f in factors if f.is_const], [f for f in factors if self._is_input(f)]
        _require([f for f in factors if f not in constants + scales] == [self.sums] and len(constants) <= 1)
        gemm = replace(gemm, alpha=float(constants[0].attr)) if constants else gemm
        return self._with_scales(gemm, list(map(self._operand, scales))) if scales else gemm

    def _with_scales(self, gemm: Gemm, scales: list[Operand]) -> Gemm:
        _require([scale.dtype for scale in scales] == ["float32"] * 2)
        for a, b in permutations(scales):
            is_tensor = not any(a.strides + b.strides)
            if is_tensor or (self._runs_along(a, 0) and self._runs_along(b, 1)):
                return replace(gemm, scaling="tensor" if is_tensor else "row", scale_a=a, scale_b=b)
        raise _Mismatch

    def _runs_along(self, vector: Operand, axis: int) -> bool:
        return all(stride == (i == axis) or self.extents[i] == 1 for i, stride in enumerate(vector.strides))

    def _is_input(self, value: Expr) -> bool:
        return (read := _widened(value)).op is Prim.READ and read.attr in self.program.inputs

    def _operand(self, read: Expr) -> Operand:
        _require(read.op is Prim.READ and read.attr in self.program.inputs)
        return self._placed(read.attr, read.args, self.program.inputs.index(read.attr))

    def _placed(self, tensor: Tensor, indices: tuple[Expr, ...], handle: int) -> Operand:
        _require(all(index is ops.ZERO or index in self.product.domain for index in indices))
        steps = [(index, int(value_of(stride, self.sizes))) for index, stride in zip(indices, tensor.strides)]
        strides = tuple(sum(step for index, step in steps if index is axis) for axis in self.product.domain)
        return Operand(handle, tensor.dtype.name, strides, tensor.aligned)
