"""Range analysis against enumeration: a read is refused exactly when some point of it is outside."""

import random
import re
from itertools import product

import numpy as np
import pytest

import ricci
from ricci.errors import LimitError, NotationError, RangeError
from tests.support.packages import HERE


def subscript(chance: random.Random, depth: int) -> str:
    if not depth:
        return chance.choice(["N", "N", "K", "n", "x.size(0)", str(chance.randint(0, 4))])
    a, b, number = (
        subscript(chance, depth - 1),
        subscript(chance, chance.randrange(depth)),
        chance.randint(2, 4),
    )
    forms = ["{a} + {b}", "{a} - {b}", "{a} * {b}", "{a} // {c}", "{a} % {c}", "{a} // -{c}", "{a} % n"]
    forms += ["{a} // n", "min({a}, {b})", "max({a}, {b})", "abs({a})", "{a} if {b} < {c} else {b}"]
    return "(" + chance.choice(forms).format(a=a, b=b, c=number) + ")"


def by_enumeration(index: str, guard: str, n: int, length: int) -> list[list[int]] | None:
    point = eval(f"lambda N, K, n: {index} if {guard} else None".replace("x.size(0)", str(length)))
    places = [[point(row, column, n) for column in range(3)] for row in range(n)]
    if any(place is not None and not 0 <= place < length for row in places for place in row):
        return None
    return [[-1 if place is None else place for place in row] for row in places]


@pytest.mark.parametrize("seed", range(4))
def test_reads_are_refused_exactly_when_they_leave_the_tensor(seed):
    chance, refused = random.Random(seed), []
    for _ in range(60):
        index = subscript(chance, chance.randint(1, 3))
        guards = ["True", f"{subscript(chance, 1)} < {subscript(chance, 1)}", f"{index} >= 0"]
        guard = chance.choice([*guards, f"{index} < x.size(0)"])
        text = f"y[N, K] = x[{index}].when({guard}, -1) where N in n, K in 3"
        made = ricci.op(text, target="reference")
        for _ in range(5):  # the first call has fixed sizes, later ones variable
            n, length = chance.randint(1, 9), chance.randint(1, 24)
            try:
                found = made(x=np.arange(length), n=n).tolist()
            except RangeError:
                found = None
            assert found == by_enumeration(index, guard, n, length), (text, n, length)
            refused.append(found is None)
    assert 0.1 < np.mean(refused) < 0.9


@pytest.mark.parametrize(
    "text",
    [
        "y[N] = x[N + 2] - x[N] where N in x.size(0) - 2",
        "y[N] = x[N - 1].when(N >= 1, 0) + x[N]",
        "y[N] = x[N + 1] if N + 1 < x.size(0) else x[N]",
        "y[N] = x[x.size(0) - 1 - N] + x[N]",
        "y[N] = x[N // 2] + x[min(N + 1, x.size(0) - 1)] + x[N]",
        "y[N] = x[(N + 3) % x.size(0)] + x[N]",
        "y[N] +=! x[N * 2 + K] where N in x.size(0) // 2, K in 2",
    ],
)
def test_common_bounds_cost_the_kernel_no_check(text):
    assert "check(" not in ricci.op(text, ["x=float32[L]"], target="reference").source()


def test_an_index_from_data_is_checked_in_the_kernel():
    assert "check(" in ricci.op("y[N] = x[i[N]]", ["x=float32[L]", "i=int32[M]"], target="reference").source()


def test_a_subscript_that_passes_int64_wraps_alike_everywhere(target):
    made = ricci.op(f"y[N] = x[{' * '.join('N' * 10)} % 3] where N in 300", target=target)
    assert made(np.arange(3)).tolist() == (np.arange(300) ** 10 % 3).tolist()


def wrapping_formula(chance: random.Random, depth: int) -> str:
    if not depth:
        return chance.choice(["N", "N", "n", "n", "s", "3", "2654435761", "6364136223846793005"])
    a, b = wrapping_formula(chance, depth - 1), wrapping_formula(chance, chance.randrange(depth))
    forms = ["{a} * {b}", "{a} * n * {b}", "{a} + {b}", "{a} - {b}", "-{a} * N", "{a} // 7", "{a} % 1000003"]
    return "(" + chance.choice([*forms, "max({a}, {b})", "min({a}, {b})"]).format(a=a, b=b) + ")"


@pytest.mark.parametrize("seed", range(12))
def test_subscripts_wrap_as_int64_does(seed):
    chance, x = random.Random(seed), np.arange(3_000_017, dtype=np.int32)
    index = f"{wrapping_formula(chance, 3)} + N"
    names = {
        "N": np.arange(9),
        "n": np.int64(x.size),
        "s": np.int64(2**30),
        "max": np.maximum,
        "min": np.minimum,
    }
    with np.errstate(over="ignore"):
        places = eval(re.sub(r"\d+", r"int64(\g<0>)", index), {"int64": np.int64, **names})
    inside = (places >= 0) & (places < x.size)
    reads = {
        f"x[({index}) % 1000]": places % 1000,
        f"x[{index}].outside(-1)": np.where(inside, places, -1),
        f"x[{index}].when(x[N] >= 0, -1)": places if inside.all() else None,
    }
    for (read, expected), size, target in product(reads.items(), ["n", x.size], ["reference", "cpu"]):
        text = re.sub(r"\bn\b", "x.size(0)", f"y[N] = {read} where N in 9")
        try:
            made = ricci.op(text, [f"x=int32[{size}]", "s=int32"], target=target)
            np.testing.assert_array_equal(made(x, 2**30), expected, text)
        except RangeError:
            assert expected is None, text
        except NotationError as error:  # literals alone are multiplied exactly
            assert "does not fit int64" in str(error)


@pytest.mark.parametrize("declared", [None, ["x=float32[n]"]])
def test_a_hash_of_an_axis_and_a_size(declared, target):
    text = "y[N] = x[N * x.size(0) * 2654435761 % 1000] where N in x.size(0)"
    x = np.arange(1_000_003, dtype=np.float32)
    expected = np.arange(x.size) * x.size * 2654435761 % 1000
    np.testing.assert_array_equal(ricci.op(text, declared, target=target)(x), expected)


@pytest.mark.parametrize("index", ["N * N * N >> 33", "N * N * N * N * N * N >> 33", "N * N * N + i[0]"])
def test_a_subscript_keeps_64_bits_beside_a_shift_or_int32(index, target):
    x, i = np.arange(1000, dtype=np.int32), np.ones(1, np.int32)
    made = ricci.op(
        f"y[N] = x[({index}) % 1000] where N in 5000", ["x=int32[1000]", "i=int32[1]"], target=target
    )
    np.testing.assert_array_equal(made(x, i), eval(index, {"N": np.arange(5000), "i": i}) % 1000)


@pytest.mark.parametrize(
    "index, dtype",
    [
        ("(N * 1000003 + x[N]) * 31", np.int64),
        ("((N * 1000003).cast(`int32`) + x[N]) * 31", np.int32),
        ("(N * 1000003).cast(`int32`) * 31 + x[N]", np.int32),
    ],
)
def test_the_type_of_a_subscript_does_not_depend_on_earlier_calls(index, dtype, target):
    made = ricci.op(f"y[N] = x[({index}) % 100]", target=target)
    for size in (300, 301, 200, 300, 5000):
        n = np.arange(size, dtype=dtype)
        expected = n * 1000003 * 31 + n if index.endswith("x[N]") else (n * 1000003 + n) * 31
        np.testing.assert_array_equal(made(n.astype(np.int32)), expected % 100)


def test_nor_does_that_of_a_hash_outside_one(target):
    made = ricci.op("y[N] = (N * 1000003 >> 1) + 2654435761 + x[N]", target=target)
    for size in (300, 301, 5000):
        n = np.arange(size, dtype=np.int32)
        np.testing.assert_array_equal(
            made(n), (n * 1000003 >> 1).astype(np.int64) + 2654435761 + n, strict=True
        )


@pytest.mark.parametrize(
    "index, expected",
    [
        ("(i[N] * const(31, i.dtype())) % 1000", lambda n, i: i * 31 % 1000),
        ("N.call(`pow`, [3]) % 1000", lambda n, i: n**3 % 1000),
        ("((N + 1) * i[N]).unsigned_cast() >> 22", lambda n, i: ((n + 1) * i).astype(np.uint32) >> 22),
    ],
)
def test_types_in_a_subscript(index, expected, target):
    n, i = np.arange(2000), np.random.default_rng(0).integers(0, 2**30, 2000, np.int32)
    made = ricci.op(f"y[N] = x[{index}] where N in 2000", ["x=int64[2000]", "i=int32[2000]"], target=target)
    np.testing.assert_array_equal(made(n, i), expected(n, i))


@pytest.mark.parametrize(
    "earlier",
    ["h[T - 1 - d[T]].when([T - 1 - d[T] < T, T - 1 - d[T] >= 0], 0)", "h[T.cast(`int32`) - 1].outside(0)"],
)
def test_types_in_a_subscript_cost_no_proof(earlier):
    d = np.zeros(50, np.int32)
    np.testing.assert_array_equal(ricci.op(f"h[T] = d[T] + 1 + {earlier}")(d), np.arange(50) + 1)


@pytest.mark.parametrize("s", [2**36, -(2**36), 2**63 - 1, -(2**63)])
@pytest.mark.parametrize("quotient", ["s >> 30 >> 30 >> 4", "s // 4294967296 // 4294967297"])
def test_quotients_whose_divisors_together_pass_int64(quotient, s, target):
    made = ricci.op(f"y[] = x[({quotient}) + 1]", ["x=int32[4]", "s=int64"], target=target)
    assert made(np.arange(4, dtype=np.int32), s) == eval(quotient) + 1


@pytest.mark.parametrize("index", ["(N * 1103515245 + n) * 1103515245 + 12345", "(N * n + N) * 2654435761"])
def test_a_package_holds_a_hash_of_variable_sizes(index, tmp_path):
    made = ricci.op(f"y[N] = x[({index}) % n] where N in n", ["x=int32[n]"])
    ricci.package(made, tmp_path / "hash.ricci", targets=[HERE])
    for size in (10, 70_000):
        expected = eval(index, {"N": np.arange(size), "n": np.full(size, size)}) % size
        got = ricci.load(tmp_path / "hash.ricci")(np.arange(size, dtype=np.int32))
        np.testing.assert_array_equal(got, expected)


def test_a_subscript_of_sizes_alone_wraps(target):
    made = ricci.op("y[] = x[n * 2**62 + 1]", ["x=int32[n]"], target=target)
    assert made(np.arange(4, dtype=np.int32)) == 1


@pytest.mark.parametrize("extent", ["n * n * n * n", "n * n * n * n % 7"])
def test_an_extent_does_not_wrap(extent):
    made = ricci.op(f"y[N] = x[0] where N in {extent}", ["x=float32[n]"])
    assert made(np.zeros(10, np.float32)).shape == (eval(extent, {"n": 10}),)
    with pytest.raises(LimitError, match=r"`n \* n \* n \* n` may pass the limit of 2\*\*62"):
        made(np.zeros(2**16, np.float32))


@pytest.mark.parametrize("target", ["reference", "cpu"])
def test_a_range_whose_ends_wrap_is_checked(target):
    text = "x[J] =. -1 where J in range(max(s, 0) * max(t, 0), max(s, 0) * max(t, 0) + 4)"
    around = np.zeros(1000, np.float32)
    with pytest.raises(RangeError):
        ricci.op(text, ["x=float32[n]", "s=int64", "t=int64"], target=target)(around[500:600], 2**63 - 10, 2)
    assert not around.any()


def test_loose_bounds_of_sizes_cost_no_proof():
    declared = ["x=float32[n]", "z=float32[a, b, c]"]
    made = ricci.op("y[T] = x[T] + y[T - a * b * c].outside(0.0)", declared)
    assert made(np.ones(30, np.float32), np.ones((2, 2, 3), np.float32)).tolist() == [
        1 + t // 12 for t in range(30)
    ]
    flat = "y[A, B, C] = z[A, B, C] + x[((A * b + B) * c + C) // 2]"
    declared[1] = "z=float32[a:4194304, b:4194304, c:4194304]"
    assert "int64" not in str(
        ricci.op(flat, declared, target="reference").source(np.ones(6, "f"), np.ones((2, 2, 3), "f"))
    )


def test_an_axis_over_a_product_of_three_variable_sizes():
    text = "y[P] = x[P // (b * c), P // c % b, P % c] where P in a * b * c"
    x = np.arange(30, dtype=np.float32).reshape(2, 3, 5)
    np.testing.assert_array_equal(ricci.op(text, ["x=float32[a, b, c]"])(x), x.ravel())


@pytest.mark.parametrize(
    "read, size, edge",
    [
        ("x[N - 1].when(N > 0, 0.0)", 6, "end"),
        ("x[N - 1].when(N % 2 == 1, 0.0)", 6, "end"),
        ("x[N - 2]", 8, "start"),
        ("x[x.size(0) - N]", 8, "end"),
        ("x[x.size(0) - N - 1]", 6, "start"),
    ],
)
@pytest.mark.parametrize("declared", ["x=float32[n]", "x=float32[{}]"])
def test_the_error_names_the_edge_that_is_passed(read, size, edge, declared):
    text = f"y[N] = {read} where N in 8"
    with pytest.raises(IndexError, match=f"passes the {edge} of dimension 0"):
        ricci.op(text, [declared.format(size)], target="reference")(np.zeros(size, np.float32))
