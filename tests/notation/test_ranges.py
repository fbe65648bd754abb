"""Range analysis against enumeration: a read is refused exactly when some point of it is outside."""

import random

import numpy as np
import pytest

import ricci
from ricci.errors import RangeError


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
