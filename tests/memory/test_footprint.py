"""The order of kernels, maps that work in place, and poison."""

import numpy as np
import pytest

import ricci
from ricci import targets
from ricci.compilation import linker
from ricci.compilation.pipeline import compile_program
from ricci.ir import monoids, ops
from ricci.ir.dtypes import FLOAT32
from ricci.ir.tensor import Map, Program, Reduce, Tensor, tensor_over
from tests.support.effort import seeded
from tests.support.transformer import decoder
from tests.support.whole_programs import bind, expected, random_inputs, run

SIZE = 48
BYTES = 4 * SIZE * SIZE
ROW, COLUMN = (ops.axis(name, ops.const(SIZE)) for name in "RC")


def _random_program(random):
    """Stored maps, some of which read a transpose, and sums that keep them out of one kernel."""
    squares, statements = [Tensor("x", FLOAT32, (ops.const(SIZE),) * 2)], []
    for number in range(random.integers(3, 12)):
        a, b = (squares[-1 - min(random.geometric(0.6) - 1, len(squares) - 1)] for _ in "ab")
        sums, square = (
            tensor_over(f"s{number}", FLOAT32, [ROW]),
            tensor_over(f"t{number}", FLOAT32, [ROW, COLUMN]),
        )
        other = b.read([COLUMN, ROW] if random.random() < 0.3 else [ROW, COLUMN])
        value = ops.minimum(a.read([ROW, COLUMN]) - other * 0.5 + sums.read([COLUMN]) * 0.01, 3)
        statements.append(Reduce((sums,), (ROW,), (a.read([ROW, COLUMN]),), (COLUMN,), monoids.SUM))
        statements.append(Map((square,), (ROW, COLUMN), (value,), is_pinned=True))
        squares.append(square)
    return Program((squares[0],), tuple(statements), (squares[-1],))


def _check(program):
    device, inputs = targets.find_device("cpu"), random_inputs(program, {})
    executable = compile_program(program, device.target)
    for found, wanted in zip(run(bind(executable, device, {}), inputs), expected(program, {}, inputs)):
        np.testing.assert_allclose(found, wanted, atol=1e-4)
    return executable


@seeded(8)
def test_any_chain_of_maps_is_right_when_dead_memory_is_poisoned(seed):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RICCI_DEBUG", "poison")
        _check(_random_program(np.random.default_rng(seed)))


def test_a_map_takes_the_place_of_its_source_unless_it_reads_other_points():
    def arena(is_transposed):
        x, first, second = (tensor_over(name, FLOAT32, [ROW, COLUMN]) for name in "xab")
        sums, peaks = (tensor_over(name, FLOAT32, [ROW]) for name in "sp")
        here, there = [ROW, COLUMN], [COLUMN, ROW]
        value = first.read(there if is_transposed else here) + first.read(here) * sums.read([COLUMN])
        statements = (
            Map((first,), (ROW, COLUMN), (x.read(here) + 1,), is_pinned=True),
            Reduce((sums,), (ROW,), (first.read(here) * 0.01,), (COLUMN,), monoids.SUM),
            Map((second,), (ROW, COLUMN), (value,), is_pinned=True),
            Reduce((peaks,), (ROW,), (second.read(here) - second.read(there),), (COLUMN,), monoids.MAX),
        )
        return _check(Program((x,), statements, (peaks,))).arena_bytes.attr // BYTES

    assert (arena(False), arena(True)) == (1, 2)


def test_a_kernel_that_frees_memory_runs_early(compiled_target):
    text = "".join(f"p{n}[M, N] +=! {x}[M, K] * {x}[K, N];" for n, x in enumerate("abc"))
    text += "".join(f"y{n}[M] >=! p{n}[M, N] - p{n}[N, M];" for n in range(3))
    arrays = np.random.default_rng(0).integers(-3, 4, (3, SIZE, SIZE)).astype(np.float32)
    made = ricci.op(text, outputs=["y0", "y1", "y2"], target=compiled_target)
    np.testing.assert_array_equal(made(*arrays), [(x @ x - (x @ x).T).max(1) for x in arrays])
    assert BYTES <= made.explain(*arrays).arena_bytes < 2 * BYTES


def test_poison_shows_a_read_of_dead_memory(monkeypatch):
    monkeypatch.setenv("RICCI_DEBUG", "poison")
    program, real = decoder(2, 5, 2, 8, 24), linker.link
    assert any(launch.provenance.statements == ("poison",) for launch in _check(program).launches)

    def with_poison_too_early(program, target, kernels, faults):
        place = next(i for i, kernel in enumerate(kernels) if kernel.provenance.statements == ("poison",))
        return real(
            program,
            target,
            [*kernels[: place - 1], kernels[place], kernels[place - 1], *kernels[place + 1 :]],
            faults,
        )

    monkeypatch.setattr(linker, "link", with_poison_too_early)
    with pytest.raises(AssertionError, match="nan"):
        _check(program)
