"""Turns the syntax tree of an expression into a typed value."""

import ast
import math
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial

from ricci.errors import ArgumentError, DivisionError, LimitError, RangeError
from ricci.ir import ops
from ricci.ir.dtypes import BOOL, FLOAT32, FLOAT64, INDEX, INT64, DType
from ricci.ir.expr import Expr
from ricci.ir.index import parts
from ricci.ir.prims import Prim
from ricci.ir.prover import extreme, of_sizes
from ricci.ir.tensor import Tensor
from ricci.notation import functions, values
from ricci.notation.declarations import dtype_named
from ricci.notation.exactness import is_exact_in_float32
from ricci.notation.functions import FUNCTIONS
from ricci.notation.ranges import Ranges
from ricci.notation.source import Place, Source, Span, nearest, span_of
from ricci.notation.syntax import is_axis_name, name_of, subscripts
from ricci.notation.values import Refusal, Value

_MOST_BOUND_BITS = 4096  # about 100 variable sizes; each squaring doubles the digits of an exact bound
_HASH_FACTOR = 1 << 24  # a formula with such a factor is likelier meant to wrap than to need a proof
_COMPARISONS = {ast.Lt: Prim.LT, ast.LtE: Prim.LE, ast.Eq: Prim.EQ, ast.NotEq: Prim.NE}
_MIRRORED = {ast.Gt: Prim.LT, ast.GtE: Prim.LE}
_ORDERING = ("max", "min", "clamp")
_METHODS = {
    "when": "a.when([c1, c2], b)",
    "outside": "x[H - 1].outside(0.0)",
    "call": "a.call(`max`, [b])",
    "cast": "a.cast(`int32`)",
    "to": "a.to(x.dtype())",
    "unsigned_cast": "a.unsigned_cast()",
    "like": "a.like(1)",
    "val": "K.val()",
    "size": "x.size(0)",
    "dtype": "a.to(x.dtype())",
}


@dataclass
class Scope:
    """What names mean."""

    source: Source
    numbers: Mapping[str, Value]  # scalars, constants and sizes
    tensors: dict[str, Tensor]  # the latest version of each
    types: dict[str, DType] = field(default_factory=dict)  # of intermediates that are stored wider
    quiet_division: bool = False
    untyped: set[str] = field(default_factory=set)  # results that took the type of a lone literal
    nesting: dict[Expr, int] = field(default_factory=dict)  # how deep each part of an extent is

    def type_of(self, name: str) -> DType:
        return self.types.get(name, self.tensors[name].dtype)


class Translator:
    """For the expressions of one statement."""

    def __init__(self, scope: Scope, ranges: Ranges) -> None:
        self.scope, self.source, self.ranges = scope, scope.source, ranges
        self.axes: dict[str, Expr] = {}
        self._in_subscript = False  # where integers have 64 bits, and `/` between them is no surprise
        self._in_extent = False  # where a name is a size, even if it is an axis too
        # In a recurrence: gives the value of a read of the statement's own result, at these indices.
        self.own: Mapping[ast.expr, Callable[[Sequence[Expr]], Value]] = {}
        self.own_indices: Container[str] = ()  # each part of those reads' subscripts, as `ast.dump` gives it
        self.is_on_trial = False  # while a recurrence's type is sought, which warns of nothing
        self.rounded: ast.expr | None = None  # the first place where integers became float32 unasked

    @contextmanager
    def at(self, node: ast.expr) -> Iterator[None]:
        try:
            yield
        except Refusal as refusal:
            raise self.source.error(node, refusal.problem, refusal.cure) from None

    def value(self, node: ast.expr) -> Value:
        with self.at(node):
            value = self._translate(node)
        if (
            value.expr.dtype is INDEX
            and max(-value.expr.low, value.expr.high).bit_length() > _MOST_BOUND_BITS
        ):
            problem, cure = "this formula multiplies too many sizes", "Compute the size outside, and pass it."
            raise self.source.error(node, problem, cure, LimitError)
        if value.is_from_integers and not (self.rounded or self._in_subscript or self.is_on_trial):
            self.rounded = None if is_exact_in_float32(value.expr) else node
        return self._wrapped(node, value)

    def _wrapped(self, node: ast.expr, value: Value) -> Value:
        """An integer wraps in its type, but a formula has 64 bits if it is weak or in a subscript."""
        if value.is_formula and (self._in_subscript or value.expr.dtype is not value.dtype):
            value = replace(value, expr=ops.cast(value.expr, INDEX))
        if not value.is_exact:
            return value
        if value.weak or (self._in_subscript and (value.is_formula or value.dtype is INT64)):
            return replace(value, expr=self._in_64_bits(node, value.expr))
        return replace(value.cast(value.dtype), is_formula=value.is_formula)

    def _product(self, multiply: Callable[..., Value], *factors: Value) -> Value:
        """In a subscript, a product of formulas is int64, unless all are weak."""
        if self._in_subscript and all(factor.is_formula for factor in factors):
            return multiply(*(factor if factor.weak else replace(factor, dtype=INT64) for factor in factors))
        return multiply(*factors)

    def _in_64_bits(self, node: ast.expr, exact: Expr) -> Expr:
        """A kernel has no more, so no proof may rest on a value beyond them. Only an extent never wraps."""
        if INT64.holds(exact.low, exact.high):
            return exact
        # The bounds of variable sizes are too loose to tell by, so the call decides.
        fits = (extreme(exact, True) <= ops.MOST_POINTS) & (extreme(exact, False) >= -ops.MOST_POINTS)
        is_hash = max(map(abs, parts(exact)[0].values()), default=0) >= _HASH_FACTOR
        is_variable = any(symbol.op is Prim.SIZE for symbol in exact.free)
        is_open = is_variable and not is_hash and fits is not ops.FALSE
        if not is_open and not (self._in_extent and of_sizes(exact)):
            return ops.cast(ops.cast(exact, INT64), INDEX)
        problem = f"at these sizes, `{self.source.quote(node)}` may pass the limit of 2**62"
        self.ranges.require(fits, self.source.fault(LimitError, node, problem))
        return exact

    def _as_subscript(self, node: ast.expr) -> Value:
        outer, self._in_subscript = self._in_subscript, True
        try:
            return self.value(node)
        finally:
            self._in_subscript = outer

    def index(self, node: ast.expr) -> Expr:
        value = self._as_subscript(node)
        if not value.dtype.is_integer:
            cure = "Make it one with `floor(a)` or ``a.cast(`int32`)``."
            raise self.source.error(node, f"an index or size is an integer, not {value.dtype}", cure)
        return ops.cast(value.expr, INDEX)

    def extent(self, node: ast.expr) -> Expr:
        self._in_extent = True
        size = self.index(node)
        self._in_extent = False
        return size

    def _translate(self, node: ast.expr) -> Value:
        match node:
            case ast.Constant(value=int() | float() as number):
                return values.literal(number)
            case ast.Name(id=name):
                return self._name(name)
            case ast.Subscript():
                return self._read(node, self.checked_indices(node))
            case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int() | float() as number)):
                return values.literal(-number)
            case ast.UnaryOp(op=ast.USub()):
                return functions.arithmetic(Prim.NEG, self.value(node.operand))
            case ast.UnaryOp(op=ast.UAdd()):
                return self.value(node.operand)
            case ast.UnaryOp(op=ast.Invert()):
                operand = self.value(node.operand)
                return functions.logical(~functions.truth(operand), operand)
            case ast.BinOp(op=ast.BitAnd() | ast.BitOr()):
                return self._logic(node)
            case ast.BinOp():
                return self._binary(node, self.value(node.left), self.value(node.right))
            case ast.Compare():
                return self._comparison(node)
            case ast.IfExp():
                return self._choice(self._conditions([node.test], every=True), node.body, node.orelse)
            case ast.Call(func=ast.Name(id=name), keywords=[]):
                return self._function(name, node.args)
            case ast.Call(func=ast.Attribute(value=subject, attr=method)):
                return self._method(node, subject, method)
            case ast.BoolOp() | ast.UnaryOp():
                raise Refusal("`and`, `or` and `not` are not part of the notation", "Use `&`, `|` and `~`.")
            case ast.Slice():
                raise Refusal("there are no slices", "Index with an axis, and bound it: `where N in 8`.")
        cure = "Build it from numbers, axes, scalars, reads such as `x[N]`, operators and functions."
        raise Refusal(f"`{self.source.quote(node)[:40]}` is not an expression of the notation", cure)

    def _name(self, name: str) -> Value:
        if name in self.axes and not self._in_extent:
            axis = self.axes[name]
            return Value(axis, values.exact(ops.extent(axis)).dtype, is_formula=True)
        if name in self.scope.numbers:
            return self.scope.numbers[name]
        if name in ("inf", "nan"):
            return values.literal(math.inf if name == "inf" else math.nan)
        raise Refusal(f"nothing gives `{name}` an extent", f"Add `where {name} in ...`.")

    def tensor(self, read: ast.Subscript) -> Tensor:
        if not name_of(read):
            raise self.source.error(read, "only a tensor's name takes a subscript", "Write `x[N, M]`.")
        tensor, count = self.scope.tensors[name_of(read)], len(subscripts(read))
        if count != len(tensor.shape):
            name, shape = name_of(read), ", ".join(map(self.ranges.spell, tensor.shape))
            problem = f"`{name}` has rank {len(tensor.shape)}, with shape [{shape}], but {count} subscripts"
            raise self.source.error(read, problem, "Give it one subscript for each dimension.", ArgumentError)
        return tensor

    def checked_indices(self, read: ast.Subscript) -> list[Expr]:
        indices = []
        for dimension, (node, size) in enumerate(zip(subscripts(read), self.tensor(read).shape)):
            index, text = self.index(node), self.source.quote(read)
            of = (f"dimension {dimension} of `{name_of(read)}`, whose size is ", size)
            fault = self.source.fault(RangeError, node, f"an index in `{text}` is outside ", *of)
            cure = "Bound its axes with a `where`, or give a value for outside: `.outside(0.0)`."
            certain = [
                (
                    within,
                    self.source.fault(RangeError, read, f"`{text}` passes the {edge} of ", *of, cure=cure),
                )
                for within, edge in ((index >= 0, "start"), (index < size, "end"))
            ]
            indices.append(self.ranges.checked(index, (index >= 0) & (index < size), fault, certain))
        return indices

    def _read(self, read: ast.Subscript, indices: Sequence[Expr]) -> Value:
        if read in self.own:
            return self.own[read](indices)
        dtype = self.scope.type_of(name_of(read))
        expr = ops.cast(self.tensor(read).read(indices), dtype.computed)
        return Value(expr, _as_read(dtype))

    def _binary(self, node: ast.BinOp, a: Value, b: Value) -> Value:
        match node.op:
            case ast.Add() | ast.Sub():
                self._warn_of_narrow_index(node, a, b)
                return functions.arithmetic(Prim.ADD if isinstance(node.op, ast.Add) else Prim.SUB, a, b)
            case ast.Mult():
                return self._product(partial(functions.arithmetic, Prim.MUL), a, b)
            case ast.Div() if a.dtype.is_float or b.dtype.is_float:
                return functions.arithmetic(Prim.DIV, a, b)
            case ast.Div() | ast.FloorDiv() | ast.Mod():
                return self._division(node, a, b)
            case ast.Pow():
                return self._product(functions.power, a, b)
            case ast.LShift():
                return self._product(partial(functions.shift, Prim.SHL), a, b)
            case ast.RShift():
                return functions.shift(Prim.SHR, a, b)
        raise Refusal("`^` is not part of the notation", "Use `**` for a power, or `bitwise_xor`.")

    def _division(self, node: ast.BinOp, a: Value, b: Value) -> Value:
        is_quiet = self._in_subscript or self.is_on_trial or self.scope.quiet_division
        if isinstance(node.op, ast.Div) and not is_quiet:
            cure = "Write `//` if that is meant, or make one side a float."
            self.source.warn(node, "`/` between two integers rounds down", cure)
        self._warn_of_wrapping(node, a, b)
        operands = values.meet([a, b])
        dividend, divisor = operands.exprs
        if not operands.dtype.is_float:
            problem, cure = (
                f"`{self.source.quote(node)}` divides by zero",
                "Guard it: `(a // b).when(b != 0, 0)`.",
            )
            fault = self.source.fault(DivisionError, node, problem, cure=cure)
            divisor = self.ranges.checked(divisor, ops.unequal(divisor, 0), fault)
        op = Prim.MOD if isinstance(node.op, ast.Mod) else Prim.FLOORDIV
        return operands.result(ops.apply(op, dividend, divisor))

    def _logic(self, node: ast.BinOp) -> Value:
        both = isinstance(node.op, ast.BitAnd)
        left = self.value(node.left)
        first = functions.truth(left)
        with self.ranges.assuming(first if both else ~first):
            right = self.value(node.right)
        second = functions.truth(right)
        return functions.logical(first & second if both else first | second, left, right)

    def _comparison(self, node: ast.Compare) -> Value:
        holds, left = ops.TRUE, self._compared(node.left)
        for operator, operand in zip(map(type, node.ops), node.comparators):
            with self.ranges.assuming(holds):
                right = self._compared(operand)
            self._warn_of_wrapping(node, left, right)
            if operator in _COMPARISONS:
                holds &= functions.compare(_COMPARISONS[operator], left, right)
            elif operator in _MIRRORED:
                holds &= functions.compare(_MIRRORED[operator], right, left)
            else:
                raise Refusal("`in` belongs in a `where` clause", "Write `... where N in 8`.")
            left = right
        return Value(holds, BOOL)

    def _compared(self, node: ast.expr) -> Value:
        """A guard proves a read earlier only if it computes what it repeats as the subscript does."""
        return (
            self._as_subscript(node) if self.own and ast.dump(node) in self.own_indices else self.value(node)
        )

    def _conditions(self, nodes: Sequence[ast.expr], every: bool) -> Expr:
        """Each is needed only if those before it leave the answer open."""
        joined = ops.TRUE if every else ops.FALSE
        for node in nodes:
            with self.ranges.assuming(joined if every else ~joined), self.at(node):
                condition = self.value(node).condition()
            joined = joined & condition if every else joined | condition
        return joined

    def _when(self, call: ast.Call) -> Expr:
        merge = "all"
        for keyword in call.keywords:
            if keyword.arg != "merge_op" or (merge := self._word(keyword.value)) not in ("all", "any"):
                raise self.source.error(keyword, "the one option is `merge_op`", "Write ``merge_op=`any` ``.")
        return self._conditions(_listed(call.args[0]), every=merge == "all")

    @contextmanager
    def guarded(self, node: ast.expr) -> Iterator[tuple[ast.expr, Expr]]:
        """Takes apart `term.when(c)` with no alternative, and assumes `c`."""
        guard = ops.TRUE
        with ExitStack() as assumptions:
            while True:
                match node:
                    case ast.Call(func=ast.Attribute(value=term, attr="when"), args=[_]):
                        guard &= self._when(node)
                        assumptions.enter_context(self.ranges.assuming(guard))
                        node = term
                    case _:
                        yield node, guard
                        return

    def _choice(self, condition: Expr, chosen: ast.expr, other: ast.expr) -> Value:
        with self.ranges.assuming(condition):
            first = self.value(chosen)
        with self.ranges.assuming(~condition):
            return functions.choose(condition, first, self.value(other))

    def _function(self, name: str, args: Sequence[ast.expr]) -> Value:
        if name == "const" and len(args) in (1, 2):
            return self.value(args[0]).cast(self._dtype(args[1])) if args[1:] else self.value(args[0])
        if name not in FUNCTIONS:
            cure = f"A tensor takes square brackets. The functions are {' '.join(FUNCTIONS)}."
            raise Refusal(f"`{name}` is not a function", nearest(name, FUNCTIONS, cure))
        function = FUNCTIONS[name]
        if len(args) < function.operands or (len(args) > function.operands and not function.variadic):
            example = ", ".join("abc"[: function.operands])
            raise Refusal(f"`{name}` cannot take {len(args)} operands", f"Write `{name}({example})`.")
        operands = list(map(self.value, args))
        if name in _ORDERING:
            self._warn_of_wrapping(Span(span_of(args[0]).start, span_of(args[-1]).stop), *operands)
        return self._product(function.apply, *operands) if name == "pow" else function.apply(*operands)

    def _warn_of_wrapping(self, place: Place, *operands: Value) -> None:
        """For operations whose result shows it. Sums and products would wrap to the same bits anyway."""
        dtype = values.common_type(operands)
        if self.is_on_trial or not dtype.is_integer or all(operand.is_formula for operand in operands):
            return
        for number in (v.expr.attr for v in operands if v.weak and v.expr.is_const):
            if not dtype.holds(number, number):
                cure = "Make the other operand wider: ``a.cast(`int64`)``."
                self.source.warn(place, f"{number} does not fit {dtype}, so it wraps", cure)

    def _warn_of_narrow_index(self, node: ast.expr, *terms: Value) -> None:
        """An offset into a table is no hash, so it is not meant to wrap."""
        dtype = values.common_type(terms)
        if not self._in_subscript or self.is_on_trial or not dtype.is_integer or dtype.bits >= 32:
            return
        reach = max((max(-term.expr.low, term.expr.high) for term in terms if term.weak), default=0)
        if reach >> dtype.bits and not all(term.is_formula for term in terms):
            cure = "Make the tensor wider: ``a.cast(`int32`)``."
            self.source.warn(node, f"this index is {dtype}, so a large offset wraps", cure)

    def _method(self, call: ast.Call, subject: ast.expr, method: str) -> Value:
        match method, subject, call.args:
            case "when", _, [_, other]:
                return self._choice(self._when(call), subject, other)
            case "when", _, [_]:
                problem = "only the whole term of a reduction or a write may leave out the alternative"
                raise Refusal(problem, "Give one: `a.when(c, 0.0)`.")
            case _ if call.keywords:
                pass
            case "outside", ast.Subscript() as read, [other]:
                indices = [self.index(node) for node in subscripts(read)]
                inside = ops.all_of(self.tensor(read).contains(indices))
                with self.ranges.assuming(inside):
                    element = self._read(read, indices)
                with self.ranges.assuming(~inside):
                    return functions.choose(inside, element, self.value(other))
            case "call", _, [name, *others]:
                return self._function(self._word(name), [subject, *(e for o in others for e in _listed(o))])
            case (("cast" | "to"), _, [dtype]):
                before, value = self.rounded, self.value(subject).cast(self._dtype(dtype))
                self.rounded = self.rounded if value.dtype is FLOAT64 else before  # else it was asked for
                return value
            case "unsigned_cast", _, []:
                return functions.unsigned(self.value(subject))
            case "like", _, [number]:
                return self.value(number).cast(self._type_of(subject))
            case "val", ast.Name(id=name), [] if is_axis_name(name):
                return values.exact(ops.extent(self.axes[name])) if name in self.axes else self._name(name)
            case "size", ast.Name(id=name), [dimension]:
                shape, which = self.scope.tensors[name].shape, self.index(dimension)
                if not which.is_const or not -len(shape) <= which.attr < len(shape):
                    raise Refusal(
                        f"`{name}` has rank {len(shape)}", "Name one of its dimensions by a number."
                    )
                return values.exact(shape[which.attr])
        if method in _METHODS:
            raise Refusal(f"`.{method}` is not used like this", f"Write ``{_METHODS[method]}``.")
        cure = nearest(method, _METHODS, f"The methods are {' '.join(_METHODS)}.")
        raise Refusal(
            f"`.{method}` is not a method", f"Write `{method}(a)`." if method in FUNCTIONS else cure
        )

    def _word(self, node: ast.expr) -> str:
        match node:
            case ast.Constant(value=str() as word) | ast.Attribute(value=ast.Name(id="strs"), attr=word):
                return word
        raise self.source.error(node, "expected a quoted name", "Write `` `exp` ``, `'exp'` or `strs.exp`.")

    def _dtype(self, node: ast.expr) -> DType:
        match node:
            case ast.Call(func=ast.Attribute(value=subject, attr="dtype"), args=[]):
                return self._type_of(subject)
        dtype = dtype_named(self.source, span_of(node), self._word(node))
        if dtype.is_float and dtype.bits == 8:
            raise self.source.error(node, f"{dtype} is for inputs only", "Use a wider type.")
        return dtype

    def _type_of(self, node: ast.expr) -> DType:
        if isinstance(node, ast.Name) and node.id in self.scope.tensors:
            return _as_read(self.scope.type_of(node.id))
        with self.ranges.assuming(ops.FALSE):  # nothing is read
            return self.value(node).dtype


def _as_read(dtype: DType) -> DType:
    return FLOAT32 if dtype.is_float and dtype.bits == 8 else dtype


def _listed(node: ast.expr) -> list[ast.expr]:
    return node.elts if isinstance(node, ast.List | ast.Tuple) else [node]
