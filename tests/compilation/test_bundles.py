"""Small independent kernels share a launch."""

import numpy as np
import pytest

import ricci
from ricci.compilation.pipeline import compile_program
from ricci.errors import RangeError
from ricci.ir import ops
from ricci.ir.dtypes import FLOAT32
from ricci.ir.prims import Prim
from ricci.ir.tensor import Map, Program, tensor_over
from ricci.targets import find_device
from tests.support.effort import EFFORT
from tests.support.whole_programs import bind, random_inputs, run

TEXT = """
    a[A] = u[A] + 1;  b[B] = v[B] * scale;  c[N] +=! x[N, C];  d[M] >=! y[M, C];  e[I] = u[at[I]];
    v[B] +=. c[0];  f[N] +=! x[N, C] * d[1];  g[M] +=! y[M, C] * c[1];  h[K] = w[K] - v[0]
"""
OUTPUTS = list("abcdefgh")


def _inputs(seed):
    random = np.random.default_rng(seed)
    a, b, n, m, k, c = random.integers(2, 700, 6)
    shapes = {"u": a, "v": b, "x": (n, c), "y": (m, c), "w": k}
    floats = {name: random.integers(-3, 4, shape).astype(np.float32) for name, shape in shapes.items()}
    return floats | {"at": random.integers(0, a, 9), "scale": 2.0}


def test_bundles_keep_the_order_of_reads_and_writes(compiled_target):
    made = ricci.op(TEXT, outputs=OUTPUTS, target=compiled_target)
    is_slow = compiled_target == "opencl" and EFFORT <= 1
    for seed in range(1 if is_slow else 3):  # the later ones have variable sizes
        given = _inputs(seed)
        u, v, x, y, w, at = (given[name].copy() for name in ("u", "v", "x", "y", "w", "at"))
        c, d = x.sum(1), y.max(1)
        wanted = u + 1, v * 2, c, d, u[at], c * d[1], y.sum(1) * c[1], w - (v[0] + c[0])
        for found, expected in zip(made(**given), wanted, strict=True):
            np.testing.assert_array_equal(found, expected)
        np.testing.assert_array_equal(given["v"], v + c[0])
    given["at"][3] = len(u)
    with pytest.raises(RangeError):
        made(**given)


def test_a_gpu_has_fewer_launches_than_groups():
    counts = [
        len(ricci.op(TEXT, outputs=OUTPUTS, target=t).explain(**_inputs(0)).kernels) for t in ("cuda", "cpu")
    ]
    assert counts[0] <= 6 < counts[1]


def test_a_single_thread_joins_a_wider_launch_and_runs_once(compiled_target):
    text = "; ".join(f"y{i}[N{i}] = x{i}[N{i}] + 1" for i in range(8)) + "; count[] +=. step[]"
    given = {f"x{i}": np.arange(500 + i, dtype=np.float32) for i in range(8)}
    given |= {"count": np.array(4, np.int32), "step": np.array(3, np.int32)}
    outputs = [f"y{i}" for i in range(8)]
    assert len(ricci.op(text, outputs=outputs, target="cuda").explain(**given).kernels) == 1
    found = ricci.op(text, outputs=outputs, target=compiled_target)(**given)
    np.testing.assert_array_equal(found[7], given["x7"] + 1)
    assert given["count"] == 7


def test_a_bundled_grid_may_be_a_product_of_variable_sizes(compiled_target):
    """A model's sizes have bounds whose product fits no integer."""
    rows, columns = (ops.axis(name, ops.counter(Prim.SIZE, name.lower(), 1, 2**40, 50)) for name in "RC")
    inputs, maps = [], []
    for i in range(8):
        inputs.append(x := tensor_over(f"x{i}", FLOAT32, (rows, columns)))
        y = tensor_over(f"y{i}", FLOAT32, (columns, rows))
        maps.append(Map((y,), (columns, rows), (x.read((rows, columns)),)))
    program = Program(tuple(inputs), tuple(maps), tuple(m.results[0] for m in maps))
    device, sizes = find_device(compiled_target), {ops.extent(rows): 50, ops.extent(columns): 70}
    given = random_inputs(program, sizes)
    found = run(bind(compile_program(program, device.target), device, sizes), given)
    np.testing.assert_array_equal(found, [x.T for x in given])


def test_without_subgroups_barriers_stay_in_kernels_of_their_own():
    text = "; ".join(f"y{i}[N{i}] +=! x{i}[N{i}, C{i}]" for i in range(8))
    inputs, outputs = [f"x{i}=float32[20, 3000]" for i in range(8)], [f"y{i}" for i in range(8)]
    counts = [
        len(ricci.op(text, inputs, outputs=outputs, target=t).explain().kernels) for t in ("cuda", "opencl")
    ]
    assert counts[0] < counts[1] == 8
