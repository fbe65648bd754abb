"""What a dialect or a launcher could get wrong by itself. Each check has NumPy's answer."""

import re

import numpy as np
import pytest

import ricci
from ricci.errors import RangeError


def kernels_in(text: str) -> list[str]:
    return [source for source in re.split(r"// Kernel .*\n", text) if source]


def numbers_arrive(target: str) -> None:
    inputs = ["x=float32[N]", "a=float32", "i=int32", "big=int64", "small=int8", "flag=bool"]
    text = "y[N] = (x[N] * a).when(flag, 0.0); z[N] = big + i * N + small + (x[N] > 9)"
    made = ricci.op(text, inputs, outputs=["y", "z"], target=target)
    for count, flag in ((5, True), (1301, True), (1301, False)):
        x = np.ones(count, np.float32)
        y, z = made(x, -1.5, -7, -(2**40), -3, flag)
        np.testing.assert_array_equal(y, x * -1.5 * flag)
        np.testing.assert_array_equal(z, -(2**40) - 7 * np.arange(count) - 3)


def shuffles_carry_every_width(target: str) -> None:
    text = (
        "s[N] +=! w[N, C]; at[N] argmax=! x[N, C]; some[N] |=! x[N, C] > 3; top[N] >=! w[N, C].cast(`int8`)"
    )
    rng = np.random.default_rng(0)
    x, w = rng.standard_normal((3, 700), np.float32), rng.integers(-(2**50), 2**50, (3, 700))
    found = ricci.op(text, outputs=["s", "at", "some", "top"], target=target)(w=w, x=x)
    for actual, wanted in zip(found, (w.sum(1), x.argmax(1), (x > 3).any(1), w.astype(np.int8).max(1))):
        np.testing.assert_array_equal(actual, wanted)


def signed_integers_become_floats(target: str) -> None:
    """An optimiser may narrow the first two to one bit. The third must round to the nearest."""
    forms = ("-(x[N] > 0).cast(`T`)", "(x[N] > 0).cast(`T`) - 1", "x[N].cast(`T`)")
    x = np.array([-5, 0, 7, 2**24 + 1, 2**24 + 3, -(2**25) - 3, 2**31 - 1], np.int32)
    statements, wanted = [], []
    for integer in ("int8", "int16", "int32", "int64"):
        positive = (x > 0).astype(integer)
        for form, values in zip(forms, (-positive, positive - 1, x.astype(integer))):
            statements.append(f"y{len(wanted)}[N] = ({form.replace('T', integer)}).cast(`float32`)")
            wanted.append(values.astype(np.float32))
    made = ricci.op(";".join(statements), outputs=[f"y{k}" for k in range(len(wanted))], target=target)
    np.testing.assert_array_equal(made(x), wanted)


SCATTERS = "s[i[N]] +=. w[N]; f[i[N]] +=. x[N]; t[i[N]] max=. x[N]; k[i[N]] min=. i[N] - N"


def scatter_arguments() -> dict[str, np.ndarray]:
    rng = np.random.default_rng(0)
    x = rng.integers(-9, 9, 90).astype(np.float32)
    x[7] = np.nan
    targets = {n: np.zeros(5, t) for n, t in zip("sftk", (np.int64, np.float32, np.float32, np.int32))}
    return targets | {"i": rng.integers(0, 5, 90, np.int32), "w": rng.integers(-(2**40), 2**40, 90), "x": x}


def scatters_collide(target: str) -> None:
    made, given, wanted = ricci.op(SCATTERS, target=target), scatter_arguments(), scatter_arguments()
    made(**given)
    i, x = wanted["i"], wanted["x"]
    updates = (np.add, wanted["w"]), (np.add, x), (np.maximum, x), (np.minimum, i - np.arange(90))
    for name, (combine, values) in zip("sftk", updates):
        with np.errstate(invalid="ignore"):
            combine.at(wanted[name], i, values)
        np.testing.assert_array_equal(given[name], wanted[name], name)
    i[3] = 5
    with pytest.raises(RangeError):
        made(**wanted)


CHECKS = (numbers_arrive, shuffles_carry_every_width, signed_integers_become_floats, scatters_collide)
