"""Scans agree with NumPy's `accumulate`, whatever the monoid, the sizes, the strides and the parameters."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from random import Random
from typing import Any

import numpy as np
import pytest

import ricci
from ricci import targets
from ricci.compilation.pipeline import compile_program, schedules_of
from ricci.errors import InternalError, LimitError, RangeError
from ricci.ir import monoids, ops
from ricci.ir.dtypes import FLOAT32, INDEX, INT32, INT64, TENSOR_TYPES
from ricci.ir.expr import Expr
from ricci.ir.prims import Prim
from ricci.ir.printer import show_statement
from ricci.ir.tensor import Fault, Map, Program, Scan, Tensor, own_indices, tensor_over
from ricci.ir.verify import verify_program
from ricci.targets.cuda.compiler import compile_image
from tests.support.direct import run_program, sources
from tests.support.effort import seeded
from tests.support.parameters import choosing, random_mix
from tests.support.toolchains import has_float64, require_nvrtc, require_target


def _first_best(x: Any, axis: int, sign: int) -> Any:
    rows = np.moveaxis(sign * x, axis, -1)
    found = np.zeros(rows.shape, np.int32)
    for stop in range(rows.shape[-1]):
        found[..., stop] = rows[..., : stop + 1].argmax(-1)
    return np.moveaxis(found, -1, axis)


@dataclass(frozen=True)
class _Kind:
    monoid: monoids.Monoid
    dtypes: Sequence[str]
    expected: Callable[[Any, int], Any]
    values: Sequence[float] = range(-9, 10)
    rare: Sequence[float] = (np.nan, np.inf, -np.inf)
    second: Callable[[Expr, Expr], Expr] | None = None  # the rest of a term, from its value and its place
    finish: Callable[..., Expr] = lambda *state: state[-1]


def _accumulated(ufunc: np.ufunc) -> Callable[[Any, int], Any]:
    return lambda x, axis: ufunc.accumulate(x, axis, dtype=x.dtype)


def _place(value: Expr, place: Expr) -> Expr:
    return ops.cast(place, INT32)


_KINDS = {
    "sum": _Kind(monoids.SUM, ["float32", "float64", "int64", "int8"], _accumulated(np.add)),
    "product": _Kind(monoids.PRODUCT, ["float32", "int32"], _accumulated(np.multiply), (-1, 1), (2, 0)),
    "min": _Kind(monoids.MIN, ["float32", "int16"], _accumulated(np.minimum), range(-999, 999)),
    "any": _Kind(monoids.ANY, ["bool"], _accumulated(np.logical_or), (0,) * 40 + (1,)),
    "argmax": _Kind(
        monoids.ARGMAX,
        ["float32", "int64"],
        lambda x, axis: _first_best(x, axis, 1),
        range(99),
        second=_place,
    ),
    "online softmax": _Kind(
        monoids.EXP_SUM,
        ["float32", "float64"],
        lambda x, axis: np.logaddexp.accumulate(x.astype(np.float64), axis).astype(x.dtype),
        rare=(-np.inf, 300),
        second=lambda value, place: ops.const(1, value.dtype),
        finish=lambda peak, weight: peak + ops.apply(Prim.LOG, weight),
    ),
}


def _axes(x: Tensor) -> tuple[Expr, ...]:
    return tuple(ops.axis(f"A{d}", size) for d, size in enumerate(x.shape))


def _program(x: Tensor, along: int, kind: _Kind = _KINDS["sum"]) -> Program:
    """With a map before the scan, and one after it."""
    axes = _axes(x)
    here, copy = own_indices(axes), tensor_over("copy", x.dtype, axes)
    value = copy.read(here)
    terms = (value, kind.second(value, here[along])) if kind.second else (value,)
    state = tuple(tensor_over(f"state{i}", term.dtype, axes) for i, term in enumerate(terms))
    result = kind.finish(*(part.read(here) for part in state))
    y = tensor_over("y", result.dtype, axes)
    scan = Scan(state, axes, terms, axes[along], kind.monoid)
    return Program((x,), (Map((copy,), axes, (x.read(here),)), scan, Map((y,), axes, (result,))), (y,))


def _dense(name: str, *shape: int) -> Tensor:
    return Tensor(name, FLOAT32, tuple(map(ops.const, shape)))


def _check_random_scan(rng: Random, kind: _Kind, target: str) -> None:
    shape = [rng.choice([1, 2, 3, 8, 12, 19]) for _ in range(rng.randint(1, 3))]
    along, dtype = rng.randrange(len(shape)), TENSOR_TYPES[rng.choice(kind.dtypes)]
    shape[along] = rng.choice([0, 1, 2, 7, 32, 67, 256, 301, 1100] if rng.random() < 0.5 else [67, 256, 301])
    if rng.random() < 0.05:
        shape[rng.randrange(len(shape))] = 0
    values = np.random.default_rng(rng.getrandbits(32)).choice(kind.values, shape).astype(dtype.numpy)
    for _ in range(rng.randrange(4) if dtype.is_float and values.size else 0):
        values.flat[rng.randrange(values.size)] = rng.choice(kind.rare)
    sizes = {
        ops.counter(Prim.SIZE, f"n{d}", 0, 2**20, rng.choice([max(1, size), 8, 4096])): size
        for d, size in enumerate(shape)
    }
    extents = [symbol if rng.random() < 0.3 else ops.const(size) for symbol, size in sizes.items()]
    # The array that is passed holds the values transposed, or with gaps.
    order, gap = rng.sample(range(len(shape)), len(shape)), rng.choice([1, 1, 1, 2])
    strides = {d: gap * ops.product(extents[e] for e in order[i + 1 :]) for i, d in enumerate(order)}
    memory = np.ascontiguousarray(np.repeat(values.transpose(order), gap, -1))
    x = Tensor("x", dtype, tuple(extents), tuple(strides[d] for d in range(len(shape))))
    mix = random_mix(rng) if rng.random() < 0.7 else lambda schedule: schedule.default()
    try:
        with choosing(mix):
            (found,) = run_program(
                _program(x, along, kind), target, [values if target == "reference" else memory], sizes
            )
    except LimitError as error:
        assert "shared memory" in str(error) or ("float64" in str(error) and not has_float64(target))
        return
    with np.errstate(all="ignore"):
        expected = kind.expected(values, along)
    assert found.dtype == expected.dtype
    tolerance = 1e-5 * (kind.monoid is monoids.EXP_SUM)
    np.testing.assert_allclose(found, expected, tolerance, tolerance, err_msg=f"{x}, {shape}, {along}")


def test_random_scans(target: str) -> None:
    kinds = list(_KINDS.values())

    @seeded({"reference": 60, "opencl": 1}.get(target, 8))
    def check(seed: int) -> None:
        _check_random_scan(Random(f"{target} {seed}"), kinds[seed % len(kinds)], target)

    check()


def test_shares_keep_a_given_start(target: str) -> None:
    x, first = _dense("x", 3, 200), _dense("first", 3)
    (row, column), y = _axes(x), _dense("y", 3, 200)
    scan = Scan((y,), (row, column), (x.read((row, column)),), column, monoids.SUM, (first.read([row]),))
    values, plan = np.arange(600, dtype=np.float32).reshape(3, 200) % 7, [5]
    with choosing(lambda schedule: replace(schedule.default(), shares=plan.pop() if plan else 1)):
        (found,) = run_program(Program((x, first), (scan,), (y,)), target, [values, values[:, 9].copy()])
    np.testing.assert_array_equal(found, values[:, 9:10] + values.cumsum(1))


@pytest.mark.parametrize(("shape", "along"), [((2**22,), 0), ((2**19, 8), 0)])
def test_long_sums_stay_accurate(shape: tuple[int, ...], along: int) -> None:
    """One float32 total would be 4% out by the end."""
    values = np.full(shape, 0.1, np.float32)
    with choosing(lambda schedule: replace(schedule.default(), shares=1)):
        (found,) = run_program(_program(_dense("x", *shape), along), require_target("cpu"), [values])
    assert np.abs(found / values.cumsum(along, np.float64) - 1).max() < 5e-6


def test_a_bad_index_in_a_term_is_a_fault(target: str) -> None:
    x, places = _dense("x", 4), Tensor("places", INT64, (ops.const(70),))
    (axis,), y = _axes(places), _dense("y", 70)
    place = ops.cast(places.read([axis]), INDEX)
    checked = ops.make(Prim.CHECK, INDEX, (place, (place >= 0) & (place < 4)), Fault(RangeError, ("stray",)))
    program = Program((x, places), (Scan((y,), (axis,), (x.read([checked]),), axis, monoids.SUM),), (y,))
    values, chosen = np.arange(4, dtype=np.float32), np.arange(70) % 4
    np.testing.assert_array_equal(run_program(program, target, [values, chosen])[0], chosen.cumsum())
    with pytest.raises(RangeError, match="stray"):
        run_program(program, target, [values, np.append(chosen[1:], 4)])


@pytest.mark.parametrize("name", ["cpu:x86-64-v3", "cuda:sm_90a"])
@pytest.mark.parametrize(("shape", "along"), [((4096, 1024), 1), ((8, 512, 2048), 1)])
def test_maps_fuse_on_both_sides(shape: tuple[int, ...], along: int, name: str) -> None:
    program, target = (
        _program(_dense("x", *shape), along, _KINDS["online softmax"]),
        targets.find_target(name),
    )
    (launch,), (schedule,) = compile_program(program, target).launches, schedules_of(program, target)
    assert launch.provenance.schedule == "scan" and len(launch.buffers) == 2
    assert launch.provenance.work.bytes is ops.const(8 * np.prod(shape))
    assert schedule.estimate(schedule.default()) < np.inf


@pytest.mark.parametrize("along", [0, 1])
def test_nvrtc_takes_the_text(along: int) -> None:
    require_nvrtc()
    (source,) = sources(_program(_dense("x", 300, 2000), along, _KINDS["argmax"]), "cuda:sm_90a")
    assert compile_image(source, "sm_90a").startswith(b"\x7fELF")


def test_one_long_row_is_shared_out() -> None:
    launches = compile_program(_program(_dense("x", 2**24), 0), targets.find_target("cuda:sm_90a")).launches
    assert [launch.provenance.schedule for launch in launches] == ["rows", "scan", "scan"]
    assert min(launches[0].blocks.attr, launches[2].blocks.attr) > 500


def test_printing_and_verifying() -> None:
    program = _program(_dense("x", 2, 3), 1)
    first, scan, last = program.statements
    assert show_statement(scan) == "state0[A0, A1]: float32 sum=! copy[A0, A1] scan A1 where A0 in 2, A1 in 3"
    for problem, change in {
        "none of its axes": {"along": ops.axis("B", ops.const(3))},
        "wrong type": {"start": (ops.const(0, INT32),)},
        "moves along": {"start": scan.values},
    }.items():
        with pytest.raises(InternalError, match=problem):
            verify_program(program.with_statements([first, replace(scan, **change), last]))


@pytest.mark.parametrize("name", ["vulkan", "opencl"])
@pytest.mark.parametrize("length", [2051, 70_001])
def test_wide_states_fit_shared_memory_without_subgroups(name, length):
    require_target(name)
    x = np.random.default_rng(length).integers(-(2**40), 2**40, length)
    np.testing.assert_array_equal(ricci.op("y[T] +=! x[T] scan T", target=name)(x), np.cumsum(x))
    best = ricci.op("y[T] argmax=! x[T] scan T", target=name)(x)
    np.testing.assert_array_equal(x[best], np.maximum.accumulate(x))
