"""Random programs in the notation.

Every float is a small integer, NaN or an infinity, so that any order of summation gives the same result
and comparisons need no tolerance. Only a closing softmax or logsumexp is inexact.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import combinations
from math import prod
from random import Random

FLOATS = ("float32", "float32", "float32", "float64", "float16", "bfloat16")
INTEGERS = ("int32", "int32", "int64", "int16", "int8", "uint8")
FLOAT8 = ("float8_e4m3fn", "float8_e5m2")
KINDS = ("rows", "long rows", "contraction", "convolution", "writes", "sequences")

_TINY, _SMALL = (0, 1, 1, 2, 2, 3, 3, 4, 5, 7), (2, 3, 4, 5, 7, 8, 9, 12, 16, 17, 24, 32, 33)
_SIDES = (8, 9, 12, 16, 17, 24, 31, 32, 40, 64, 67, 130)
_LONG = (64, 100, 129, 256, 1000, 1024, 2051, 4096, 9001, 33000, 40001)
_EXACT = 2**22  # float32 holds every integer up to here, with room to spare
LARGEST_INPUT = 3

Axes = Sequence[str]


@dataclass(frozen=True)
class Term:
    text: str
    kind: str  # float, int or bool
    bound: int  # of its finite magnitudes


@dataclass
class Tensor:
    name: str
    dims: tuple[str, ...]  # each is the name of an axis, or of two whose sum indexes it
    kind: str
    bound: int
    dtype: str = ""  # of an input
    points_into: str | None = None  # the dimension that its values index
    strays: bool = False  # whether some of those indices are out of range
    zero_faults: bool = False  # as a divisor or an index from 1; padding, which loads zeros, must not fault
    stays_valid: bool = False  # even in a faulty program
    written: bool = False


@dataclass
class Program:
    sizes: dict[str, int]
    twins: tuple[str, ...]  # two axes that always have one extent, so that reads can confuse them
    non_finite: bool
    faulty: bool  # whether an input holds a value that may raise an error
    statements: list[str] = field(default_factory=list)
    inputs: list[Tensor] = field(default_factory=list)
    outputs: list[str] = field(default_factory=list)
    inexact: set[str] = field(default_factory=set)

    @property
    def text(self) -> str:
        return ";\n".join(self.statements)


def kind_of(dtype: str) -> str:
    return "bool" if dtype == "bool" else "float" if "float" in dtype else "int"


def random_program(rng: Random, kind: str) -> Program:
    writer = _Writer(rng, _sizes(rng, kind))
    getattr(writer, kind.replace("long ", ""))()
    return writer.finished()


def _sizes(rng: Random, kind: str) -> dict[str, int]:
    pools = {
        "long rows": [_TINY, _TINY, _LONG],
        "sequences": [
            rng.choice([_TINY, _SMALL]),
            rng.choice([_TINY, _SMALL]),
            rng.choice([_SMALL, _SIDES, _LONG[:7]]),
        ],
        "contraction": [_SIDES, _SIDES, rng.choice([_TINY, _SMALL, _SIDES, (300, 513)]), _TINY, _TINY],
        "convolution": [_SMALL, _SMALL, (1, 2, 3, 3), (1, 2, 3, 5), (1, 3, 4, 8), (2, 8, 9, 16)],
    }.get(kind) or [rng.choice([_TINY, _SMALL, _SMALL, _SIDES]) for _ in range(rng.randint(2, 4))]
    while True:
        sizes = {name: rng.choice(pool) for name, pool in zip("ABCDEF", pools)}
        if prod(max(1, size) for size in sizes.values()) <= 400_000:
            return sizes


class _Writer:
    def __init__(self, rng: Random, sizes: dict[str, int]) -> None:
        self.rng, self.axes = rng, list(sizes)
        pairs = [pair for pair in combinations(sizes, 2) if max(sizes[axis] for axis in pair) <= 64]
        twins = rng.choice(pairs) if pairs and rng.random() < 0.5 else ()
        sizes |= dict.fromkeys(twins, sizes[twins[0]]) if twins else {}
        self.program = Program(sizes, twins, non_finite=rng.random() < 0.25, faulty=rng.random() < 0.15)
        mixed = [*FLOATS, *INTEGERS, *FLOAT8, "bool"]
        self.dtypes = rng.choice([["float32"], [rng.choice(FLOATS)], [rng.choice(INTEGERS)], FLOATS, mixed])
        self.results: list[Tensor] = []
        self.bare: set[str] = set()  # the axes whose extents the current statement implies

    def chance(self, probability: float) -> bool:
        return self.rng.random() < probability

    def some(self, axes: Axes, least: int = 0) -> list[str]:
        chosen = self.rng.sample(list(axes), self.rng.randint(min(least, len(axes)), len(axes)))
        return sorted(chosen) if self.chance(0.6) else chosen

    def all(self, axes: Axes) -> list[str]:
        return list(axes) if self.chance(0.6) else self.rng.sample(list(axes), len(axes))

    def input(self, dims: Axes, dtype: str | None = None) -> Tensor:
        dtype = dtype or self.rng.choice(self.dtypes)
        tensor = Tensor(f"x{len(self.program.inputs)}", tuple(dims), kind_of(dtype), LARGEST_INPUT, dtype)
        self.program.inputs.append(tensor)
        return tensor

    # Expressions.

    def read(self, tensor: Tensor, indices: Axes | None = None) -> Term:
        indices = tensor.dims if indices is None else indices
        self.bare.update(index for index in indices if index in self.axes)
        return Term(f"{tensor.name}[{', '.join(indices)}]", tensor.kind, tensor.bound)

    def pointer(self, dim: str, axes: Axes, strays: bool) -> str:
        tensor = self.input(axes, self.rng.choice(["int32", "int64"]))
        tensor.points_into, tensor.strays, tensor.zero_faults = dim, strays, not strays
        return self.read(tensor).text + " - 1" * tensor.zero_faults

    def quotient(self, dividend: Term, axes: Axes) -> Term:
        divisor = self.input(self.some(axes), "int32")
        divisor.zero_faults = True
        # Floats would become NaN, whose conversion to an integer is unspecified.
        divisor.stays_valid = dividend.kind == "float" and not self.program.non_finite
        return self.joined(self.rng.choice(["({} // {})", "({} % {})"]), dividend, self.read(divisor))

    def computed_index(self, axes: Axes) -> str:
        integers = [t for t in self.results if t.kind == "int" and set(t.dims) <= set(axes)]
        return self.read(integers[-1]).text if integers else "1"

    def displaced(self, tensor: Tensor, axes: Axes) -> Term:
        """A read with one index that is not its dimension's own axis."""
        place = self.rng.randrange(len(tensor.dims))
        axis, other, step = tensor.dims[place], self.rng.choice(axes), self.rng.choice([1, 2, 3, 4, 8])
        index, guard = self.rng.choice(
            [
                lambda: (f"{axis} // {step}", ""),
                lambda: (f"{axis} % {step}", ""),
                lambda: (f"{axis}.val() - 1 - {axis}", ""),
                lambda: (f"({axis} + {step}) % {axis}.val()", ""),
                lambda: (f"max({axis} - {step}, 0)", ""),
                lambda: (f"{axis} - {step}", f".when([{axis} >= {step}], 1)"),
                lambda: (f"{axis} + {step}", ".outside(1)"),
                lambda: (f"{step} * {other} - 1", ".outside(0)"),
                lambda: (f"{axis} - {other}", ".outside(1)"),
                lambda: (self.pointer(axis, self.some(axes), strays=False), ""),
                lambda: (self.pointer(axis, self.some(axes), strays=True), ".outside(1)"),
                lambda: (self.computed_index(axes), ".outside(1)"),
            ]
        )()
        term = self.read(tensor, [*tensor.dims[:place], index, *tensor.dims[place + 1 :]])
        return Term(term.text + guard, term.kind, term.bound)

    def use(self, tensor: Tensor, axes: Axes, displacing: float) -> Term:
        """Any read of the tensor by a statement over `axes`."""
        if tensor.dims and self.chance(displacing):
            return self.displaced(tensor, axes)
        twins = self.program.twins
        if twins and set(twins) <= set(axes) and self.chance(0.4):
            swaps = dict(zip(twins, reversed(twins) if self.chance(0.8) else twins[:1] * 2))
            return self.read(tensor, [swaps.get(dim, dim) for dim in tensor.dims])
        return self.read(tensor)

    def leaf(self, axes: Axes) -> Term:
        if axes and self.chance(0.06):
            axis = self.rng.choice(axes)
            return Term(f"({axis} % 5)", "int", 5)
        results = [t for t in self.results if set(t.dims) <= set(axes)]
        inputs = [t for t in self.program.inputs if set(t.dims) <= set(axes) and not t.points_into]
        if results and self.chance(0.55):
            tensor = self.rng.choice(results[-3:])
        elif inputs and self.chance(0.5):
            tensor = self.rng.choice(inputs)
        else:
            tensor = self.input(self.all(axes) if self.chance(0.5) else self.some(axes))
        return self.use(tensor, axes, 0.2)

    def number(self, term: Term, limit: int = 2000) -> Term:
        """No bool, and no larger than the limit."""
        if term.kind == "bool":
            return Term(f"{term.text}.cast(`int32`)", "int", 1)
        if term.bound <= limit:
            return term
        if term.kind == "int":
            return Term(f"({term.text} % 4)", "int", 3)
        return Term(f"clamp({term.text}, -3.0, 3.0)", "float", 3)

    def joined(self, form: str, a: Term, b: Term) -> Term:
        a, b = self.number(a), self.number(b)
        kind = "float" if "float" in (a.kind, b.kind) else "int"
        bound = a.bound * b.bound if "*" in form else a.bound + b.bound
        wraps = kind == "int" and "uint8" in self.dtypes
        return Term(form.format(a.text, b.text), kind, max(bound, 255 * wraps))

    def operator(self) -> str:
        # A factor may move out of a sum, which changes what infinities give.
        products = [] if self.program.non_finite else ["({} * {})"] * 3
        return self.rng.choice(
            ["({} + {})", "({} - {})", "max({}, {})", "min({}, {})", "abs({} - {})", *products]
        )

    def condition(self, axes: Axes) -> str:
        if axes and self.chance(0.5):
            a, b = self.rng.choice(axes), self.rng.choice(axes)
            return self.rng.choice([f"({a} <= {b})", f"({a} % 3 != 1)", f"({a} + {b} < 9)", f"({a} >= 4)"])
        test = f"({self.number(self.leaf(axes)).text} {self.rng.choice(['<', '>=', '==', '!='])} 1)"
        return f"({test} {self.rng.choice('&|')} ~{self.condition(axes)})" if self.chance(0.2) else test

    def expression(self, axes: Axes, depth: int = 2) -> Term:
        if depth == 0 or self.chance(0.25):
            return self.leaf(axes)
        return self.around(self.expression(axes, depth - 1), axes, depth)

    def around(self, inner: Term, axes: Axes, depth: int = 1) -> Term:
        if self.chance(0.5 if self.program.faulty else 0.1):
            return self.quotient(inner, axes)
        if self.chance(0.6):
            return self.joined(self.operator(), inner, self.expression(axes, depth - 1))
        if self.chance(0.3):
            form = f"{{}}.when([{self.condition(axes)}], {{}})"
            return self.joined(form, inner, self.expression(axes, depth - 1))
        inner = self.number(inner)
        if self.chance(0.4):
            integers = () if self.program.non_finite and inner.kind == "float" else INTEGERS[:-1]
            dtype = self.rng.choice([*FLOATS, *integers])
            return Term(f"{inner.text}.cast(`{dtype}`)", kind_of(dtype), inner.bound + 8)
        forms = ["(-{})", "({} // 2)", "({} % 3)", "({} // 3)", "sign({})", "({} + 2)"]
        if inner.kind == "int":
            forms += ["({} >> 1)", "bitwise_and({}, 6)", "bitwise_xor({}, 1)"]
        return Term(
            self.rng.choice(forms).format(inner.text),
            inner.kind,
            max(inner.bound + 3, 255 * ("uint8" in self.dtypes)),
        )

    # Statements.

    def extent(self, axis: str) -> str:
        carrier = next((t for t in self.program.inputs if axis in t.dims), None) or self.input([axis])
        return f"{carrier.name}.size({carrier.dims.index(axis)})"

    def emit(self, text: str, axes: Axes) -> None:
        extents = [f"{axis} in {self.extent(axis)}" for axis in axes if axis not in self.bare]
        self.program.statements.append(text + (f" where {', '.join(extents)}" if extents else ""))
        self.bare = set()

    def define(self, kept: Axes, assignment: str, term: Term, reduced: Axes = ()) -> Tensor:
        result = Tensor(f"t{len(self.results)}", tuple(kept), term.kind, term.bound)
        self.emit(f"{result.name}[{', '.join(kept)}] {assignment} {term.text}", [*kept, *reduced])
        self.results.append(result)
        return result

    def count(self, axes: Axes) -> int:
        """With room for the sizes to change."""
        return prod(self.program.sizes[axis] + 3 for axis in axes)

    def reduction(self, kept: Axes, reduced: Axes, term: Term, scan: Axes = (), span: str = "") -> Tensor:
        count, everything = self.count([*reduced, *scan]), [*kept, *reduced]
        monoid = self.rng.choice(["+"] * 6 + ["max", "min", "argmax", "argmin"] * 2 + ["*", "&", "|"])
        monoid = f"arg{monoid}" if span and monoid in ("max", "min") else monoid  # for the sake of empty rows
        clause = span + "".join(f" scan {axis}" for axis in scan)
        term = self.number(term, _EXACT // count)
        if monoid == "*":
            term = Term(f"(-1 if {term.text} > 0 else 1)", "int", 1)
            term = Term(f"{term.text}.cast(`float32`)", "float", 1) if self.chance(0.5) else term
        elif monoid in "&|":
            term = Term(f"({term.text} {'!=' if monoid == '&' else '=='} 3)", "bool", 1)
        guard = f".when({self.condition(everything)})" if self.chance(0.12) else ""
        if guard and monoid in ("max", "min"):  # the identity is no small number
            term, guard = self.joined(f"{{}}{guard[:-1]}, {{}})", term, Term("1", "int", 1)), ""
        kind, bound = ("int", count) if "arg" in monoid else (term.kind, term.bound)
        bound *= count if monoid == "+" else 1
        return self.define(kept, f"{monoid}=!", Term(term.text + guard + clause, kind, bound), reduced)

    def follow(self, source: Tensor, axes: Axes) -> Tensor:
        """A map or a reduction that reads `source`."""
        if self.chance(0.5):
            axes = source.dims
        term = self.around(self.use(source, axes, 0.1), axes, self.rng.randint(1, 2))
        if not axes or self.chance(0.45):
            return self.define(self.all(axes), "=", term)
        reduced = [a for a in axes if a not in source.dims] if self.chance(0.8) else []
        reduced = reduced or self.some(axes, 1)
        return self.reduction(self.all([a for a in axes if a not in reduced]), reduced, term)

    def exponentials(self, source: Tensor, axes: Axes) -> None:
        """Ends the program with a softmax or a logsumexp."""
        reduced = self.some(axes, 1)
        kept = ", ".join(axis for axis in axes if axis not in reduced)
        term = self.number(self.joined("({} + {})", self.read(source), self.read(self.input(axes))), 60)
        exponent = f"{term.text}.cast(`{self.rng.choice(['float32', 'float64'])}`)"
        if self.chance(0.3):
            self.program.statements.append(f"soft[{kept}] logsumexp=! {exponent}")
        else:
            self.program.statements += [
                f"peak[{kept}] max=! {exponent}",
                f"total[{kept}] +=! exp({exponent} - peak[{kept}])",
                f"soft[{', '.join(axes)}] = exp({exponent} - peak[{kept}]) / total[{kept}]",
            ]
        self.program.inexact |= {"soft", "total"}  # shrinking may make the sum an output

    def continued(self, last: Tensor, axes: Axes, most: int) -> None:
        for _ in range(self.rng.randint(0, most)):
            last = self.follow(last, [*axes, *(dim for dim in last.dims if dim not in axes)])
        if self.chance(0.15):
            self.exponentials(last, [*axes, *(dim for dim in last.dims if dim not in axes)])

    # Kinds of program.

    def rows(self) -> None:
        axes = self.all(self.axes)
        reduced = self.some(axes, 1)
        kept, term = [axis for axis in axes if axis not in reduced], self.expression(axes)
        first = self.define(axes, "=", term) if self.chance(0.3) else self.reduction(kept, reduced, term)
        if self.chance(0.3):  # it shares data with the first, and perhaps no more
            reduced = self.all(reduced) if self.chance(0.5) else self.some(axes, 1)
            other = self.reduction([a for a in axes if a not in reduced], reduced, self.leaf(axes))
            both = list(dict.fromkeys(first.dims + other.dims))
            first = self.define(both, "=", self.joined("({} + {})", self.read(first), self.read(other)))
        self.continued(first, axes, 4)

    def operand(self, axes: Axes) -> Term:
        term = self.use(self.input(self.all(axes)), axes, 0.15)
        return self.around(term, axes) if self.chance(0.3) else term

    def contraction(self) -> None:
        groups = {"left": ["A"], "right": ["B"], "depth": ["C"], "batch": [], "unused": []}
        for axis in "DE":
            groups[self.rng.choice([*groups, "unused", "unused"])].append(axis)
        left, right, depth, batch, _ = groups.values()
        kept = self.all(batch + left + right)
        for _ in range(self.rng.choice([1, 1, 1, 2, 3])):
            a, b = self.operand(batch + left + depth), self.operand(batch + depth + right)
            term = self.joined(self.operator(), a, b)
            self.reduction(kept, depth, self.around(term, kept + depth) if self.chance(0.15) else term)
        last = self.results[-1]
        for earlier in self.results[:-1]:
            last = self.define(
                kept, "=", self.joined(self.operator(), self.use(earlier, kept, 0), self.read(last))
            )
        if self.chance(0.4):
            side = self.rng.choice([left, right])
            term = self.around(self.use(last, kept, 0), kept)
            last = self.reduction([axis for axis in kept if axis not in side], side, term)
        self.continued(last, kept, 2)

    def convolution(self) -> None:
        stride, padded = self.rng.choice([1, 1, 2]), self.chance(0.6)
        if padded:
            image = self.read(self.input("ABE"), [f"{stride} * A + C - 1", "B + 2 * D - 2", "E"])
            image = Term(f"{image.text}.outside(0)", image.kind, image.bound)
        else:
            image = self.read(self.input(["E", "AC", "BD"]), ["E", "A + C", "B + D"])
        kept, reduced = ("ABE", "CD") if self.chance(0.3) else ("ABF", "CDE")
        weights = self.read(self.input(self.all(sorted({kept[-1], *reduced}))))
        kept = self.all(kept)
        self.continued(self.reduction(kept, reduced, self.joined(self.operator(), image, weights)), kept, 2)

    def write(self, target: Tensor) -> None:
        monoid = self.rng.choice([">=.", "<=.", "+=.", "+=.", "=."] if target.kind != "bool" else ["=."])
        indices, axes, guards = list(target.dims), list(target.dims), []
        if indices and self.chance(0.75):
            place = self.rng.randrange(len(indices))
            axis = indices[place]
            if monoid == "=.":  # of duplicates, any may win
                indices[place] = f"{axis}.val() - 1 - {axis}"
            elif self.chance(0.25):
                indices[place] = f"{axis} // 2"
            else:
                sources, strays = self.some(self.axes, 1), self.chance(0.3)
                indices[place] = pointer = self.pointer(axis, sources, strays)
                axes = list(dict.fromkeys([a for a in axes if a != axis] + sources))
                guards += [f"{pointer} >= 0", f"{pointer} < {target.name}.size({place})"] * strays
        term = self.number(self.expression(axes), 100)
        if target.kind != "float" and term.kind == "float":
            term = Term(f"({term.text} > 0)", "bool", 1)
        guards += [self.condition(axes)] if self.chance(0.25) else []
        guard = f".when([{', '.join(guards)}])" if guards else ""
        self.emit(f"{self.read(target, indices).text} {monoid} {term.text}{guard}", axes)
        target.written, target.bound = True, 255 + target.bound + term.bound * self.count(axes)

    def writes(self) -> None:
        dims = self.some(self.axes, 1 if self.chance(0.9) else 0)
        if self.chance(0.6):
            target = self.input(dims, self.rng.choice([t for t in self.dtypes if t not in FLOAT8]))
            self.results.append(target)
        else:
            start = self.number(self.expression(dims))
            dtype = self.rng.choice(FLOATS if start.kind == "float" else INTEGERS)
            target = self.define(
                dims, "=", Term(f"{start.text}.cast(`{dtype}`)", start.kind, start.bound + 255)
            )
        for _ in range(self.rng.randint(1, 2)):
            if self.chance(0.4):
                self.follow(target, [*dims, *(axis for axis in self.axes if axis not in dims)])
            self.write(target)
        self.program.outputs.append(target.name)
        self.continued(target, self.axes, 2)

    def sequences(self) -> None:
        axes, last = self.all(self.axes), None
        for _ in range(self.rng.choice([1, 1, 2])):
            term = self.expression(axes, 1) if last is None else self.use(last, axes, 0.1)
            term = self.joined("({} + {})", term, self.read(self.input(self.all(axes))))
            along = "C" if self.chance(0.7) else self.rng.choice(axes)
            kept = self.all([along, *self.some([axis for axis in axes if axis != along])])
            form = self.rng.choice([self.scan, self.recurrence, self.recurrence, self.ragged, self.ranking])
            last = form(term, along, kept, [axis for axis in axes if axis not in kept])
        self.continued(last, axes, 2)

    def scan(self, term: Term, along: str, kept: Axes, others: Axes) -> Tensor:
        return self.reduction(kept, others, term, scan=[along])

    def recurrence(self, term: Term, along: str, kept: Axes, others: Axes) -> Tensor:
        """Either the state grows by at most one term a step, or it is kept small."""
        term, lag = (
            self.number(term, 20),
            self.rng.choice(["1", "1", "1", "2", "5", *(f"1 - {a}" for a in others)]),
        )
        indices = [f"{axis} - {lag}" if axis == along else axis for axis in kept]
        if len(kept) > 1 and self.chance(0.4):
            place = self.rng.choice([d for d, axis in enumerate(kept) if axis != along])
            indices[place] = self.rng.choice([f"{kept[place]} + 1", "0", *(f"{axis} + 0" for axis in others)])
        earlier = f"t{len(self.results)}[{', '.join(indices)}].outside(1)"
        forms = ["{} + {}", "max({}, {})", f"{{}}.when({self.condition(kept)}, 0) + {{}}", "({} + {}) % 7"]
        if not self.program.non_finite:
            forms += [f"{{}} * sign({self.number(self.leaf(kept)).text}.cast(`int32`)) - {{}}"] * 3
        bound = 255 + (term.bound + 1) * self.count([along])
        step = Term(self.rng.choice(forms).format(earlier, term.text), term.kind, bound)
        return self.define(kept, self.rng.choice(["max=!", "min=!"]) if others else "=", step, others)

    def ragged(self, term: Term, along: str, kept: Axes, others: Axes) -> Tensor:
        rows = [axis for axis in kept if axis != along]
        first, second = (self.pointer(along, self.some(rows), strays=False) for _ in range(2))
        span = f" where {along} in range(min({first}, {second}), max({first}, {second}))"
        return self.reduction(rows, [along, *others], term, span=span)

    def ranking(self, term: Term, along: str, kept: Axes, others: Axes) -> Tensor:
        rows, name = [axis for axis in kept if axis != along], f"top{len(self.results)}"
        ranks = " * ".join(map(self.extent, [along, *others]))
        top = f"{name}[{', '.join([*rows, 'R'])}]"
        self.emit(f"{top} argtop=! {term.text} where R in min({self.rng.choice([1, 2, 7])}, {ranks})", [])
        return self.define(rows, "+=!", Term(f"{top} * (R + 1)", "int", 28 * self.count([along, *others])))

    def finished(self) -> Program:
        program = self.program
        # A fault in an element that no output needs may go unnoticed.
        names = [t.name for t in self.results if program.faulty or t is self.results[-1] or self.chance(0.2)]
        program.outputs = list(dict.fromkeys([*program.outputs, *names, *program.inexact & {"soft"}]))
        return program
