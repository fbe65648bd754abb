"""Which routines an op becomes, and that together they are right at every size."""

from dataclasses import replace

import numpy as np
import pytest

import ricci
from ricci.aot import architectures
from ricci.aot.listing import Listing
from ricci.compilation.pipeline import schedules_of
from ricci.errors import ArgumentError, ArgumentTypeError, UnsupportedError
from ricci.targets import find_target
from ricci.tuning import records, store
from tests.support.c_interface import HOST, Failure, Instance, image_of, routines_for
from tests.support.effort import seeded
from tests.support.packaged_ops import SOFTMAX, normal, softmax, softmax_op
from tests.support.random_packages import check_random_package


def sources(routine):
    return [launch.entry.source for launch in Listing(routine).launches]


@seeded(2)
def test_random_programs(seed):
    check_random_package(seed, HOST, image_of)


@pytest.mark.parametrize("target", [HOST, "cuda:sm_90a"])
def test_the_first_routine_has_the_kernels_that_python_runs(target):
    op = ricci.op(SOFTMAX, ["x=float32[N:64, C:128]", "k=float32"], target=target)
    assert sources(routines_for(op, [target])[0]) == [op.source()]


def test_products_past_their_hints_keep_the_matrix_units():
    op = ricci.op("c[M, N] +=! a[M, K] * b[N, K]", ["a=bfloat16[M:512, K:512]", "b=bfloat16[256, K]"])
    *fast, general = routines_for(op, ["cuda:sm_90a"])
    assert {Listing(routine).launches[-1].provenance.schedule for routine in fast} == {"matrix contraction"}
    assert all("wgmma" in sources(routine)[-1] for routine in fast[:3])
    assert [(size.low, size.high) for size in general.parameters[0].shape] == [(0, 2**40)] * 2


def test_sizes_as_arguments_and_undeclared_shapes():
    op = ricci.op("y[R, C] = x[C] + R // step * k + step * 0.25 where R in rows:8")
    x = np.arange(3, dtype=np.int32)
    routines = routines_for(op, examples={"x": x, "step": 2, "k": 0.5, "rows": 4})
    assert [(p.name, p.role, p.declaration) for p in routines[-1].parameters] == [
        ("x", "input", "int32[3]"),
        ("step", "scalar", "int32"),
        ("k", "scalar", "float64"),
        ("rows", "size", "int64"),
        ("y", "output", "float32[rows, 3]"),
    ]
    with Instance(image_of(routines)) as instance:
        for rows in (0, 5, 1000):
            expected = x + np.arange(rows)[:, None] // 3 * 1.5 + 0.75
            np.testing.assert_array_equal(instance.run(x, 3, 1.5, rows)[0], expected)
        with pytest.raises(Failure, match="`rows` has the negative size -1"):
            instance.run(x, 3, 1.5, -1)


@pytest.mark.parametrize("target", ["cpu:aarch64", "cuda:sm_90a"])
def test_records_from_another_machine_are_used(target, tmp_path, monkeypatch):
    monkeypatch.setenv("RICCI_HOME", str(tmp_path))
    op = ricci.op("y[N] +=! x[N, C]", ["x=float32[N:512, 4096]"], target=target)
    tuned_on = replace(find_target(target), device="a machine far away")
    (schedule,) = schedules_of(op._variants.preview((), {}).variant.program, tuned_on)
    name, values = next((n, v) for n, v in schedule.every_choice().items() if len(v) > 1 and n != "shares")
    default = schedule.default()
    found = replace(default, **{name: next(v for v in values if v != getattr(default, name))})
    store.save([records.record_of(schedule, tuned_on, found, 1.0, 2.0)])
    assert Listing(routines_for(op, [target])[0]).launches[0].provenance.parameters == str(found)


def test_targets_are_spelled_out_and_ranked():
    names = [
        t.name
        for t in architectures.targets_named(
            ["cuda", "cuda:sm_90", "cuda:sm_80", "cpu:aarch64", "cpu:x86-64"]
        )
    ]
    ranked = [
        f"cuda:{name}"
        for name in ["sm_120", "sm_100", "sm_90a", "sm_90", "sm_89", "sm_86", "sm_80", "compute_80"]
    ]
    assert len(names) == 10
    assert architectures.by_machine(names) == {
        "x86-64": [*ranked, "cpu:x86-64"],
        "aarch64": [*ranked, "cpu:aarch64"],
    }


@pytest.mark.parametrize(
    "targets, examples, kind, text",
    [
        ([], None, ArgumentError, "`targets` is empty"),
        (["sycl:xpu"], None, UnsupportedError, "cannot hold `sycl:xpu`. Its targets are cpu, cuda, hip"),
        (["cuda:hopper"], None, ArgumentError, "not a CUDA architecture"),
        ([HOST], np.zeros((2, 2), np.float32), ArgumentTypeError, "takes a tuple or a dict"),
        ([HOST], (np.zeros((2, 2)), 1.0), ArgumentTypeError, "the type differs"),
        ([HOST], (np.zeros((0, 2), np.float32), 1.0), ArgumentError, "a variable size is 0"),
    ],
)
def test_refusals(targets, examples, kind, text):
    with pytest.raises(kind, match=text):
        routines_for(softmax_op(), targets, examples)


def test_an_undeclared_op_needs_examples():
    with pytest.raises(ArgumentTypeError, match="Pass `example_inputs`"):
        routines_for(ricci.op("y[N] = x[N]"))


def test_a_gradient_takes_its_sizes_from_the_op():
    op = ricci.op(
        "t[N] +=. x[N] * x[N]; y[] +=! t[N]", ["t=float32[N:8]", "x=float32[N]"], outputs=["t", "y"]
    ).grad()
    routines = routines_for(op)
    assert [f"{p.name}={p.declaration}" for p in routines[-1].parameters[2:]] == [
        *("dt=float32[N]", "dy=float32[]", "dt_=float32[N]", "dx=float32[N]")
    ]
    with Instance(image_of(routines)) as instance:
        for size in (8, 0, 1001):
            t, x, dt = (normal(size, seed=seed) for seed in range(3))
            found = instance.run(t, x, dt, np.array(2, np.float32))
            np.testing.assert_allclose(found, [dt + 2, (dt + 2) * 2 * x], rtol=1e-6)


def test_attention_over_no_keys_is_zero():
    """Python compiles a size of 0 in. Here it is variable, and meets the rewrites of a softmax."""
    op = ricci.op(
        "p[Q, K] +=! q[Q, D] * k[K, D]; l[Q] logsumexp=! p[Q, K]; o[Q, E] +=! exp(p[Q, K] - l[Q]) * v[K, E]",
        ["q=float32[8, 16]", "k=float32[K:64, 16]", "v=float32[K, 16]"],
    )
    with Instance(image_of(routines_for(op)[-1:])) as instance:
        for keys in (0, 5):
            q, k, v = normal(8, 16), normal(keys, 16, seed=1), normal(keys, 16, seed=2)
            np.testing.assert_allclose(instance.run(q, k, v)[0], softmax(q @ k.T, 1) @ v, atol=1e-5)
