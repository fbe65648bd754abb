"""Integer arithmetic against the rules of docs/notation.md, worked out in Python's integers."""

import operator
import random
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import pytest

import ricci
from tests.support.effort import seeded

LITERALS = [1, 2, 7, 31, 300, 40000, 1000003, 2**31 - 1, 2654435761, 2**32, -1, -5]
SIZE, TABLE = 12, 101
OPERATORS = {
    **{"({} + {})": operator.add, "({} - {})": operator.sub, "({} * {})": operator.mul},
    **{"min({}, {})": min, "max({}, {})": max},
    **{"bitwise_xor({}, {})": operator.xor, "bitwise_and({}, {})": operator.and_},
}
COUNTED = {"({} << {})": operator.lshift, "({} >> {})": operator.rshift, "({} ** {})": operator.pow}
DIVISIONS = {"({} // {})": operator.floordiv, "({} % {})": operator.mod}
PRODUCTS = (operator.mul, operator.lshift, operator.pow)


class Unspecified(Exception):
    """The formula is refused, or is not what this file is about."""


def wrap(number, dtype):
    low, high = int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
    return (number - low) % (high - low + 1) + low


@dataclass(frozen=True)
class Term:
    text: str
    numbers: list
    dtype: str
    is_formula: bool = False
    is_weak: bool = False
    is_literal: bool = False


def literal(number, text=None):
    if wrap(number, "int64") != number:
        raise Unspecified
    dtype = "int32" if wrap(number, "int32") == number else "int64"
    return Term(text or f"({number})", [number] * SIZE, dtype, True, True, True)


def promoted(a, b):
    if (a.is_formula and b.is_formula) or a.is_weak == b.is_weak:
        return np.promote_types(a.dtype, b.dtype).name.replace("float", "int")
    return b.dtype if a.is_weak else a.dtype


class Formulas:
    def __init__(self, seed):
        self.chance = random.Random(seed)
        self.in_subscript = self.chance.random() < 0.6
        self.s = self.chance.choice([3, 1000003, 2**31 - 1, 2**33 + 1])

    def leaf(self):
        axis = Term("N", list(range(SIZE)), "int32", True)
        return self.chance.choice(
            [
                *[axis, self.apply("({} * {})", operator.mul, axis, literal(300000007))] * 2,
                Term("N.val()", [SIZE] * SIZE, "int32", True),
                Term("i[N]", elements(SIZE).tolist(), "int32"),
                replace(literal(self.s, "s"), is_literal=False),
                literal(self.chance.choice(LITERALS)),
            ]
        )

    def apply(self, form, function, a, b):
        text, dtype = form.format(a.text, b.text), promoted(a, b)
        is_formula, is_weak = a.is_formula and b.is_formula, a.is_weak and b.is_weak
        if is_weak and not (a.is_literal and b.is_literal) and (a.text != "s" or not b.is_literal):
            raise Unspecified  # it may simplify to a literal
        lefts, rights = ([n if is_formula else wrap(n, dtype) for n in t.numbers] for t in (a, b))
        if (function in DIVISIONS.values() and 0 in rights) or (form in COUNTED and min(rights) < 0):
            raise Unspecified
        numbers = list(map(function, lefts, rights))
        if a.is_literal and b.is_literal:
            return literal(numbers[0], text)
        if self.in_subscript and is_formula and not is_weak and function in PRODUCTS:
            dtype = "int64"
        is_wide = is_weak or (is_formula and self.in_subscript)
        return Term(
            text, [wrap(n, "int64" if is_wide else dtype) for n in numbers], dtype, is_formula, is_weak
        )

    def term(self, depth):
        if not depth or self.chance.random() < 0.1:
            return self.leaf()
        a, pick = self.term(depth - 1), self.chance.choice
        kind = pick(["operator"] * 5 + ["counted", "counted", "division", "cast", "cast", "other", "other"])
        if kind == "operator":
            other = pick([self.term(depth - 1), literal(pick(LITERALS))])
            return self.apply(*pick(list(OPERATORS.items())), *self.chance.sample([a, other], 2))
        if kind == "counted":
            sized = [
                Term("N", list(range(SIZE)), "int32", True),
                Term("N.val()", [SIZE] * SIZE, "int32", True),
            ]
            if a.dtype in ("uint16", "uint32", "uint64"):
                sized = []
            return self.apply(*pick(list(COUNTED.items())), a, pick([*map(literal, (2, 5, 31, 33)), *sized]))
        if kind == "division":
            return self.apply(*pick(list(DIVISIONS.items())), a, literal(pick(LITERALS[1:-2])))
        if kind == "cast":
            dtype = pick(["int32", "int32", "int64", "int16", "uint8", None])
            text = f"{a.text}.cast(`{dtype}`)" if dtype else f"{a.text}.unsigned_cast()"
            dtype = dtype or "u" + a.dtype.removeprefix("u")
            return Term(text, [wrap(n, dtype) for n in a.numbers], dtype)
        if a.is_weak:
            return a
        if self.chance.random() < 0.3 and a.dtype in ("int32", "int64"):
            return replace(a, text=f"floor({a.text})")
        b = pick([self.term(depth - 1), literal(pick(LITERALS))])
        if self.chance.random() < 0.5:
            return self.apply("({0}).when(({0}).cast(`int64`) * 0 + {0} * 0 == 0, {1})", lambda x, _: x, a, b)
        return self.apply("({0}).when({0} < {1}, {1})", min, a, b)


def elements(size):
    return (np.arange(size) * 791900101 % 2**31).astype(np.int32)


def check(seed, target):
    formulas = Formulas(seed)
    term = formulas.term(formulas.chance.choice([2, 3, 3, 4]))
    if formulas.in_subscript:
        term = formulas.apply("({} % {})", operator.mod, term, literal(TABLE))
    text = f"x[{term.text}]" if formulas.in_subscript else term.text
    made = ricci.op(f"unused[N] = i[N] + x[0] + s; y[N] = {text} where N in i.size(0)", target=target)
    expected = np.array([wrap(n, term.dtype) for n in term.numbers], term.dtype)
    for size in (SIZE, SIZE - 1, SIZE):  # the second call makes the size variable
        got = made(i=elements(size), x=np.arange(TABLE), s=formulas.s)
        if size == SIZE:
            np.testing.assert_array_equal(got, expected, text, strict=not formulas.in_subscript)


@pytest.mark.filterwarnings("ignore:.* wraps")
@seeded(400)
def test_random_formulas_whichever_sizes_are_variable(seed):
    with suppress(Unspecified):
        check(seed, "cpu" if seed % 20 == 0 else "reference")


@pytest.mark.parametrize(
    "index",
    [
        "bitwise_xor(N, N >> 1) * 1000003",
        "(N + 1) ** 5",
        "bitwise_xor(N + s, 5)",
        "(N + s) >> 31",
        "1 << N % 40",
        "pow(2, N % 40)",
        "(N << N.val() // 1000) * 1000003",
    ],
)
def test_a_subscript_has_64_bits(index, target):
    made = ricci.op(
        f"y[N] = x[({index}) % 1000] where N in x.size(0)", constants={"s": 2**31 - 1}, target=target
    )
    for size in (5001, 5000):
        names = {"N": np.arange(size), "s": 2**31 - 1, "bitwise_xor": operator.xor}
        expected = eval(index.replace("N.val()", str(size)), names) % 1000
        np.testing.assert_array_equal(made(np.arange(size, dtype=np.int32)), expected)


def test_a_uint64_beyond_int64(target):
    made = ricci.op("y[N] = x[(N * 300000007).unsigned_cast() ** 2 % 101] where N in 12", target=target)
    assert made(np.arange(101, dtype=np.int32)).tolist() == [(n * 300000007) ** 2 % 101 for n in range(12)]


@pytest.mark.parametrize("offset", ["s * 256", "2 * 256", "s"])
def test_an_offset_beside_narrow_indices_warns(offset):
    with pytest.warns(UserWarning, match="this index is uint8"):
        ricci.op(f"y[N] = t[{offset} + p[N]] + s * 0")(t=np.arange(1024), p=np.uint8([1, 2, 3]), s=2)


@pytest.mark.filterwarnings("error")
def test_offsets_that_need_no_warning():
    made = ricci.op("y[N] = t[(c[N] + 128).unsigned_cast()] + t[c[N].cast(`int32`) + s * 256]")
    assert made(t=np.arange(1024), c=np.int8([-128, 0, 127]), s=2).tolist() == [384, 640, 894]


@pytest.mark.parametrize(
    "earlier",
    [
        "bitwise_xor(N, 1 << K)",
        "N - bitwise_and(N, -N)",
        "N - 2 ** K",
        "bitwise_and(N, N + 1) - 1",
        "N >> (s - 1)",
        "N // 4 * 4 - d[N] - 1",
        "N - d[N] - 2 * s",
    ],
)
def test_a_guard_that_repeats_the_subscript_is_a_proof(earlier, target):
    text = f"y[N] >=! d[N] + s + y[{earlier}].when(0 <= {earlier} < N, 0) where K in 4"
    made = ricci.op(text, target=target)
    for size in (17, 40):
        d, y = np.arange(size, dtype=np.int32) % 3, []
        for n in range(size):
            names = {"bitwise_xor": operator.xor, "bitwise_and": operator.and_, "N": n, "d": d, "s": 2}
            places = [eval(earlier, {**names, "K": k}) for k in range(4)]
            y.append(d[n] + 2 + max(y[p] if 0 <= p < n else 0 for p in places))
        assert made(d=d, s=2).tolist() == y


@pytest.mark.parametrize(
    "extent, size",
    [("1 << n", 4096), ("(2 ** n) - 1", 4095), ("bitwise_or(n, 1) + 1", 14), ("n.cast(`uint8`) * 30", 104)],
)
def test_an_extent_with_loose_bounds(extent, size, target):
    made = ricci.op(f"y[N] = N where N in {extent}", target=target)
    for _ in range(2):
        np.testing.assert_array_equal(made(n=12), np.arange(size, dtype=np.int32), strict=True)
        made(n=3)


def test_an_extent_with_loose_bounds_may_pass_int32():
    made = ricci.op("y[] = N.val() + x[0] where N in 1 << n", target="reference")
    for n in (3, 4, 33, 5):
        assert made(x=np.zeros(1, np.int32), n=n) == 1 << n


def test_a_narrow_scalar_is_part_of_a_formula(target):
    made = ricci.op("y[N] = x[s * 256 + N] where N in 2", ["x=int32[1024]", "s=uint8"], target=target)
    assert made(np.arange(1024, dtype=np.int32), 3).tolist() == [768, 769]
