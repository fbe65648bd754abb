"""The interpreter defines what kernels must compute, so it is held to eager PyTorch."""

import itertools
import tracemalloc

import numpy as np
import pytest

import ricci
from ricci.ir import interpreter
from tests.support.values import FLOATS, INTEGERS, SPECIAL, TYPES

torch = pytest.importorskip("torch")

SAME_NAME = "exp exp2 expm1 log log2 log1p sqrt rsqrt abs sin cos tan tanh erf sigmoid sign round isnan isinf"
UNARY = {f"{name}(a[N])": getattr(torch, name) for name in SAME_NAME.split()} | {
    "-a[N]": torch.neg,
    "normcdf(a[N])": torch.special.ndtr,
    "rfloor(a[N])": torch.floor,
    "rceil(a[N])": torch.ceil,
    "remainder(a[N])": lambda a: a - a.floor(),
    "clamp(a[N], 1, 3)": lambda a: a.clamp(1, 3),
    **{
        f"a[N] ** {power}": lambda a, power=power: a**power
        for power in (0, 1, 2, 3, 5, 0.5, -0.5, -1.0, -2.0)
    },
    "2 ** abs(a[N] % 5)": lambda a: 2 ** (a % 5).abs(),
    "a[N] + 3": lambda a: a + 3,
    "a[N] * 0.1": lambda a: a * 0.1,
    "7 - a[N]": lambda a: 7 - a,
    "a[N] == 0.001": lambda a: a == 0.001,
    "a[N] > 2": lambda a: a > 2,
}
BINARY = {
    "a[N] + b[N]": torch.add,
    "a[N] - b[N]": torch.sub,
    "a[N] * b[N]": torch.mul,
    "a[N] < b[N]": torch.lt,
    "a[N] <= b[N]": torch.le,
    "a[N] > b[N]": torch.gt,
    "a[N] >= b[N]": torch.ge,
    "a[N] == b[N]": torch.eq,
    "a[N] != b[N]": torch.ne,
    "atan2(a[N], b[N])": torch.atan2,
}
CHOOSING = {
    "max(a[N], b[N])": torch.maximum,
    "min(a[N], b[N])": torch.minimum,
    "a[N] if N % 2 else b[N]": lambda a, b: torch.where(torch.arange(len(a)) % 2 == 1, a, b),
}
BITWISE = {f"bitwise_{name}(a[N], b[N])": getattr(torch, f"bitwise_{name}") for name in ("and", "or", "xor")}


def samples(name: str):
    dtype = getattr(torch, name)
    if name in FLOATS:
        return torch.tensor(SPECIAL, dtype=dtype)
    ends = [torch.iinfo(dtype).min, torch.iinfo(dtype).max] if name in INTEGERS else []
    return torch.tensor([0, 1, -1, 2, 3, -3, 7, -7, 70, *ends]).to(dtype)


def pairs(first: str, second: str):
    a, b = samples(first), samples(second)
    return a.repeat_interleave(len(b)), b.repeat(len(a))


def counted(tensor):
    """In arithmetic, bool counts as int8."""
    return tensor.to(torch.int8) if tensor.dtype is torch.bool else tensor


def agree(actual, expected, label: str) -> None:
    torch.testing.assert_close(actual, expected, equal_nan=True, msg=lambda text: f"{label}: {text}")


def check(table, arguments, given_to_torch=None) -> None:
    text = "; ".join(f"y{number}[N] = {formula}" for number, formula in enumerate(table))
    made = ricci.op(text, outputs=[f"y{number}" for number in range(len(table))], target="reference")
    for (formula, function), actual in zip(table.items(), made(*arguments), strict=True):
        agree(actual, function(*given_to_torch or arguments), formula)


@pytest.mark.parametrize("dtype", INTEGERS + FLOATS)
def test_functions_of_one_operand(dtype):
    a, table = samples(dtype), dict(UNARY)
    if dtype in ("float16", "bfloat16"):  # where torch's own result depends on how it rounds or vectorises
        table["normcdf(a[N])"] = lambda a: torch.special.ndtr(a.float()).to(a.dtype)
        table["a[N] ** 0.5"], table["a[N] ** -0.5"] = torch.sqrt, torch.rsqrt
    check(table, [a])


@pytest.mark.parametrize("first, second", list(itertools.product(TYPES, TYPES)))
def test_operators_and_promotion(first, second):
    a, b = pairs(first, second)
    common = torch.promote_types(a.dtype, b.dtype)
    if common.is_floating_point:  # torch would round an integer to a narrow float before computing
        a, b = (x if x.is_floating_point() or x.dtype is torch.bool else x.clamp(0, 100) for x in (a, b))
    check(CHOOSING, [a, b])
    check(BINARY, [a, b], [counted(a.to(common)), counted(b.to(common))])
    if not common.is_floating_point:
        check(BITWISE | {"bitwise_not(a[N])": lambda a, b: ~a}, [a, b])


@pytest.mark.parametrize("dtype", INTEGERS + FLOATS)
def test_division_powers_and_shifts(dtype):
    a, b = pairs(dtype, dtype)
    table = {"a[N] // b[N]": torch.floor_divide, "a[N] % b[N]": torch.remainder, "pow(a[N], b[N])": torch.pow}
    if dtype in FLOATS:
        table["a[N] / b[N]"] = torch.div
        wide = torch.promote_types(a.dtype, torch.float32)
        table = {text: lambda a, b, f=f: f(a.to(wide), b.to(wide)).to(a.dtype) for text, f in table.items()}
    else:
        check({"a[N] << b[N]": torch.bitwise_left_shift, "a[N] >> b[N]": torch.bitwise_right_shift}, [a, b])
        defined = (b != 0) & ((b != -1) | (a != torch.iinfo(a.dtype).min))
        a, b = a[defined], b[defined]
    check(table, [a, b])


@pytest.mark.parametrize("source", [*TYPES, "float8_e4m3fn", "float8_e5m2"])
def test_casts(source):
    a = (
        samples(source)
        if source in TYPES
        else torch.arange(256, dtype=torch.uint8).view(getattr(torch, source))
    )
    casts = {name: lambda a, name=name: a.to(getattr(torch, name)) for name in TYPES}
    check({f"a[N].cast(`{name}`)": casts[name] for name in ["bool", *FLOATS]}, [a])
    if a.is_floating_point():
        a = a.float()[(a.float() > -1) & (a.float() < 100)].to(a.dtype)
    check({f"a[N].cast(`{name}`)": casts[name] for name in INTEGERS}, [a])


def test_signed_zeros_survive():
    a = torch.tensor([0.0, -0.0, -0.25, -1.0])
    formulas = {
        "-a[N]": -a,
        "a[N] % 1": a % 1,
        "a[N] % -1": a % -1,
        "a[N] // -2": a // -2,
        "a[N] * 0": a * 0,
        "a[N] + 0": a + 0,
        "round(a[N])": a.round(),
        "0 - a[N]": 0 - a,
    }
    for formula, expected in formulas.items():
        actual = ricci.op(f"y[N] = {formula}", target="reference")(a)
        assert torch.equal(actual.signbit(), expected.signbit()), formula


REDUCTIONS = {
    "+=": lambda x: x.sum(1, dtype=x.dtype),
    "*=": lambda x: x.prod(1, dtype=x.dtype),
    ">=": lambda x: x.amax(1),
    "<=": lambda x: x.amin(1),
    "&=": lambda x: x.all(1).to(x.dtype),
    "|=": lambda x: x.any(1).to(x.dtype),
    "argmax=": lambda x: x.argmax(1),
    "argmin=": lambda x: x.argmin(1),
    "logsumexp=": lambda x: (x.double().logsumexp(1)).to(x.dtype if x.is_floating_point() else torch.float32),
}


@pytest.mark.parametrize("block", [2**20, 3], ids=["one block", "rows split over blocks"])
@pytest.mark.parametrize("dtype", INTEGERS + FLOATS)
def test_reductions(dtype, block, monkeypatch):
    monkeypatch.setattr(interpreter, "_BLOCK_POINTS", block)
    a, b = (side[:: 1 if block > 3 else 7] for side in pairs(dtype, dtype))
    x = torch.stack([a, b, a, a, b], 1)
    for operator, function in REDUCTIONS.items():
        wide = x.float() if dtype in ("float16", "bfloat16") else x
        expected = function(wide)
        expected = (
            expected.to(x.dtype) if x.is_floating_point() and expected.is_floating_point() else expected
        )
        agree(ricci.op(f"y[N] {operator}! x[N, K]", target="reference")(x), expected, operator)


@pytest.mark.parametrize("dtype", ["int8", "int64", "float16", "float32"])
@pytest.mark.parametrize("operator, name", [("+=.", "sum"), (">=.", "amax"), ("<=.", "amin")])
def test_scatters(operator, name, dtype):
    source = samples(dtype)
    index, start = torch.arange(len(source)) * 3 % 5, torch.ones(7, dtype=source.dtype)
    actual = ricci.op(f"t[i[N]] {operator} x[N]", target="reference")(start.clone(), index, source)
    agree(actual, start.scatter_reduce(0, index, source, name), operator)


def test_memory_follows_the_tensors_and_not_the_terms():
    a, product = (
        np.ones((256, 256), np.float32),
        ricci.op("c[M, N] +=! a[M, K] * a[K, N]", target="reference"),
    )
    tracemalloc.start()
    try:
        result, (_, peak) = product(a), tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert (result == 256).all()
    assert peak < 256**3 * 4 / 2
