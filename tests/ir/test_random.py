"""Philox gives the published answers whatever the target and the schedule, and its values are well spread."""

import math
from collections.abc import Callable, Sequence
from random import Random

import numpy as np
import pytest

from ricci.ir import ops, random
from ricci.ir.dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, INT64, DType
from ricci.ir.expr import Expr
from ricci.ir.tensor import Map, Program, Tensor, position, tensor_over
from tests.support.direct import run_program, sources
from tests.support.parameters import choosing, random_mix
from tests.support.toolchains import has_float64, require_target

# Counter, key and result, from Random123's tests/kat_vectors.
_KNOWN_ANSWERS = [
    "00000000 00000000 00000000 00000000 00000000 00000000 6627e8d5 e169c58d bc57ac4c 9b00dbd8",
    "ffffffff ffffffff ffffffff ffffffff ffffffff ffffffff 408f276d 41c83b0e a20bc7c6 6d5451fd",
    "243f6a88 85a308d3 13198a2e 03707344 a4093822 299f31d0 d16cfe09 94fdcceb 5001e420 24126ea1",
]
_SEED = Tensor("seed", INT64, ())


def _philox(a: int, b: int, c: int, d: int, k0: int, k1: int) -> list[int]:
    for _ in range(10):
        (high0, low0), (high1, low1) = divmod(a * 0xD2511F53, 2**32), divmod(c * 0xCD9E8D57, 2**32)
        a, b, c, d = high1 ^ b ^ k0, low1, high0 ^ d ^ k1, low0
        k0, k1 = (k0 + 0x9E3779B9) % 2**32, (k1 + 0xBB67AE85) % 2**32
    return [a, b, c, d]


def _expected(seed: int, stream: int, place: int, draw: int) -> int:
    counter, key = divmod(place // 4 % 2**64, 2**32), divmod(seed % 2**64, 2**32)
    return _philox(*counter[::-1], stream, draw, *key[::-1])[place % 4]


def _program(shape: Sequence[int], *values: Callable[[Expr, tuple[Expr, ...]], Expr]) -> Program:
    axes = tuple(ops.axis(f"A{d}", ops.const(size)) for d, size in enumerate(shape))
    exprs = [value(_SEED.read(()), axes) for value in values]
    maps = [Map((tensor_over(f"y{i}", e.dtype, axes),), axes, (e,)) for i, e in enumerate(exprs)]
    return Program((_SEED,), tuple(maps), tuple(statement.results[0] for statement in maps))


def _bits(shape: Sequence[int], stream: int, draw: int, first: int) -> Program:
    return _program(
        shape, lambda seed, axes: ops.cast(random.bits(seed, stream, first + position(axes), draw), INT64)
    )


@pytest.mark.parametrize("line", _KNOWN_ANSWERS)
def test_the_reference_gives_the_known_answers(line: str) -> None:
    words = [int(word, 16) for word in line.split()]
    assert _philox(*words[:6]) == words[6:]


def test_a_known_answer(target: str) -> None:
    ones = 2**32 - 1
    (found,) = run_program(_bits([16], ones, ones, -4), target, [np.array(-1)])
    assert [f"{word:08x}" for word in found[:4]] == _KNOWN_ANSWERS[1].split()[6:]


# The last two cross a carry into the counter's second word, in a vector and out of step with one.
@pytest.mark.parametrize(("count", "first"), [(64, 0), (37, 2**34 - 20), (41, 2**34 - 7)])
def test_bits_depend_on_seed_stream_and_position_alone(count: int, first: int, target: str) -> None:
    rng = Random(count)
    seed, stream, draw = rng.randrange(-(2**63), 2**63), rng.randrange(2**32), rng.randrange(4)
    with choosing(random_mix(rng) if first == 0 else lambda schedule: schedule.default()):
        (found,) = run_program(_bits([count], stream, draw, first), target, [np.array(seed)])
    assert found.tolist() == [_expected(seed, stream, first + i, draw) for i in range(count)]


@pytest.mark.parametrize("name", ["generic", "x86-64", "x86-64-v3", "x86-64-v4"])
def test_every_width_of_vector(name: str) -> None:
    def rows_of_21(seed: Expr, axes: tuple[Expr, ...]) -> Expr:
        return ops.cast(random.bits(seed, 1, 21 * axes[0] + axes[1]), FLOAT64)

    for program, pitch in ((_bits([3, 20], 1, 0, 0), 20), (_program([3, 20], rows_of_21), 21)):
        (found,) = run_program(program, require_target(f"cpu:{name}"), [np.array(5)])
        assert found.tolist() == [[_expected(5, 1, pitch * i + j, 0) for j in range(20)] for i in range(3)]


def _distance(values: np.ndarray, cdf: Callable[[float], float]) -> float:
    """Kolmogorov and Smirnov's statistic, which exceeds 2 once in a thousand samples."""
    steps = np.vectorize(cdf)(np.sort(values)) - np.arange(values.size) / values.size
    return float(np.abs(steps).max() * math.sqrt(values.size))


@pytest.mark.parametrize("dtype", [FLOAT32, FLOAT64], ids=str)
def test_distributions(dtype: DType, target: str) -> None:
    if dtype is FLOAT64 and not has_float64(target):
        pytest.skip("the target refuses float64")
    program = _program(
        [20_000],
        lambda seed, axes: random.uniform(seed, 0, axes[0], dtype),
        lambda seed, axes: random.normal(seed, 1, axes[0], dtype),
    )
    uniform, normal = run_program(program, target, [np.array(7)])
    assert uniform.min() >= 0 and uniform.max() < 1 and _distance(uniform, lambda x: x) < 2
    assert _distance(normal, lambda x: math.erfc(-x / math.sqrt(2)) / 2) < 2
    correlations = np.corrcoef([uniform[1:], uniform[:-1], normal[1:], normal[:-1]]) - np.eye(4)
    assert np.abs(correlations).max() < 0.03


@pytest.mark.parametrize(("dtype", "digits"), [(FLOAT16, 11), (BFLOAT16, 8)], ids=str)
def test_narrow_values_do_not_round_up_to_one(dtype: DType, digits: int) -> None:
    program = _program([40_000], lambda seed, axes: random.uniform(seed, 0, axes[0], dtype))
    (found,) = run_program(program, "reference", [np.array(7)])
    np.testing.assert_array_equal(np.unique(found.astype(np.float64)), np.arange(2**digits) / 2**digits)


def test_neighbours_share_their_rounds() -> None:
    program = _program([512, 1024], lambda seed, axes: random.uniform(seed, 0, position(axes), FLOAT32))
    (threads,), (vectors,) = sources(program, "cuda:sm_90a"), sources(program, "cpu:x86-64-v3")
    assert "float4" in threads and threads.count(str(0xD2511F53)) == 10
    assert vectors.count("multiply_pairs_u32x8(") == 1 + 2 * 10  # its definition, and a tile of two vectors
