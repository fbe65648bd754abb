"""A loaded set: what it computes, what it chooses and what it refuses."""

import itertools
from pathlib import Path

import pytest

import ricci
from ricci.cutlass.folder import Measurements
from ricci.errors import ArgumentError, TargetError

torch = pytest.importorskip("torch")
from ricci.cutlass import profiling  # noqa: E402

PLAIN = 'a = "bfloat16"\ntile = "64x64x64"\n'
SCALED = 'a = "e4m3"\ntile = "64x64x128"\nscaling = ["tensor", "row"]\nbias = true\n'


def whole(rows, columns, layout="row", dtype=torch.bfloat16):
    stored = torch.randint(-2, 3, (rows, columns) if layout == "row" else (columns, rows)).to(dtype)
    return stored if layout == "row" else stored.T


def test_every_layout_is_served_as_it_lies_or_as_its_transpose(built):
    kernels = ricci.cutlass.load(
        built(PLAIN + 'c = "bfloat16"\nlayout_a = ["row", "column"]\nlayout_b = ["row", "column"]')
    )
    for layouts in itertools.product(("row", "column"), repeat=3):
        a, b, c = map(whole, (8, 16, 8), (16, 24, 24), layouts)
        assert torch.equal(kernels(a, b), a @ b)
        expected = 2 * (a @ b) - c
        assert kernels(a, b, c=c, alpha=2, beta=-1, out=c) is c and torch.equal(c, expected)


@pytest.mark.parametrize("layout", ["row", "column"])
def test_scales_and_a_bias(built, layout):
    kernels = ricci.cutlass.load(built(f'{SCALED}layout_d = "{layout}"'))
    for m, is_row in itertools.product((1, 5), (False, True)):
        a, b = whole(m, 32, dtype=torch.float8_e4m3fn), whole(32, 8, "column", torch.float8_e4m3fn)
        p, q, bias = torch.rand(m if is_row else 1, 1), torch.rand(1, 8 if is_row else 1), whole(1, 8)[0]
        expected = (a.float() @ b.float() * p * q + bias).bfloat16()
        torch.testing.assert_close(kernels(a, b, scale_a=p, scale_b=q, bias=bias), expected)
    with pytest.raises(ArgumentError, match="layouts differ"):
        kernels(whole(8, 32, dtype=a.dtype), b, scale_a=q[0], scale_b=q, bias=bias, out=whole(8, 8, "column"))


def test_an_instance_that_cannot_take_a_problem_is_never_chosen(built):
    kernels = ricci.cutlass.load(built(PLAIN + "alignment = [2, 8]\nstages = [7, 9]"))
    wide, b = whole(5, 40), whole(16, 8, "column")
    cases = {8: [wide[:, 8:24], wide[:1, :16]], 2: [wide[:, 2:18], whole(5, 18)[:, :16]]}
    for alignment, views in cases.items():
        for a in views:
            assert f"_9_tnt_align{alignment}" in kernels.choose(a, b) and torch.equal(kernels(a, b), a @ b)
    with pytest.raises(ArgumentError, match=r"no kernel can multiply bfloat16\[5, 16\].*its alignment"):
        kernels(wide[:, 1:17], b)
    with pytest.raises(TargetError, match="this device cannot run it"):
        kernels(wide[:, :16], b, kernel=kernels.names[0])
    with pytest.raises(ArgumentError, match="own checks"):
        kernels(whole(4, 56), whole(56, 8, "column"))
    assert (kernels(wide[:0, :16], b).shape, kernels(wide[:, :16], b[:, :0]).shape) == ((0, 8), (5, 0))


def test_fast_accumulation_must_be_allowed(built):
    kernels = ricci.cutlass.load(
        built('a = "e4m3"\nd = "float32"\ntile = "64x64x128"\nfast_accumulation = true')
    )
    a = whole(4, 16, dtype=torch.float8_e4m3fn)
    with pytest.raises(ArgumentError, match="does not allow"):
        kernels(a, a.T)
    assert torch.equal(kernels(a, a.T, fast_accumulation=True), a.float() @ a.float().T)


def test_bad_arguments(built):
    kernels, a, one = ricci.cutlass.load(built(PLAIN)), whole(8, 8), torch.ones(1)
    for message, arguments in {
        "takes a torch tensor": {"b": None},
        "not M x K and K x N": {"b": a[:4]},
        "types differ": {"b": a.T.double()},
        "layouts differ": {"b": a},
        "its alignment": {"b": a[:7].T},
        "fit float32": {"alpha": 10**400},
        "K is 0": {"a": a[:, :0], "b": a.T[:0]},
        "requires a gradient": {"a": a.clone().requires_grad_()},
        "`out` and `a` share memory": {"out": a},
        r"`c` is \[4, 8\]": {"c": a[:4]},
        "the scaling, the bias or C differs": {"scale_a": one, "scale_b": one},
        "two contiguous tensors of float32": {"scale_a": one},
        r"contiguous bfloat16\[8\]": {"bias": one},
        "take Python numbers": {"alpha": one},
        "Did you mean": {"kernel": kernels.names[0][:-2]},
    }.items():
        with pytest.raises(ricci.Error, match=message):
            kernels(**{"a": a, "b": a.T, **arguments})


@pytest.fixture
def timed(monkeypatch):
    """Two stages are fastest for few rows, and three with a swizzle of 4 for many."""
    rows, workload = [], profiling.Workload

    def seconds(calls, turns):
        def of(key):
            name, swizzle = key if isinstance(key, tuple) else (key, 1)
            return (
                3
                - (("_2_t" if rows[-1] < 16 else "_3_t") in name)
                - 0.5 * (swizzle == 4)
                - ("_5_t" in name) * 2
            )

        return {key: of(key) for key in calls}

    monkeypatch.setattr(profiling, "gpu", lambda: (torch.device("cpu"), "the host"))
    monkeypatch.setattr(profiling, "median_seconds", seconds)
    monkeypatch.setattr(
        profiling, "Workload", lambda k, shape, d: rows.append(shape[0]) or workload(k, shape, d)
    )


def test_profiling_makes_the_table_that_the_registry_dispatches_by(cli, built, timed):
    folder = str(built(PLAIN + "stages = [2, 3, 5]"))
    two, three, wrong = ricci.cutlass.load(folder).names
    outcome = cli("cutlass", "profile", folder, "--shapes", "2x8x16,64x8x16", "3x8x10")
    assert outcome.status == 1 and f"{wrong} is wrong" in outcome.err
    assert "no instance can take 3x8x10" in outcome.err and "geometric mean" in outcome.out
    (row,) = cli.json("cutlass", "profile", folder, "--shapes", "64x8x16")["rows"]
    assert (row["best"], row["swizzle"], set(row["instances"])) == (three, 4, {two, three})
    assert row["cublas"] and row["ricci"] and len(Measurements.read(Path(folder)).rows) == 2
    kernels, b = ricci.cutlass.load(folder), whole(16, 8, "column")
    assert [kernels.choose(whole(m, 16), b) for m in (1, 4, 40, 999)] == [two, two, three, three]
    assert kernels.choose(b.T, whole(16, 64, "column"), out=whole(8, 64, "column")) == three


def test_the_table_follows_the_measurements_at_the_next_build(cli, built, timed):
    folder, a = built(PLAIN + "stages = 5"), whole(8, 8)
    assert cli("cutlass", "profile", str(folder), "--shapes", "8x8x8").status == 1
    with pytest.raises(TargetError, match="found its results wrong"):
        ricci.cutlass.load(folder)(a, a.T)
    (folder / "measurements.json").unlink()
    cli.json("cutlass", "build", str(folder))
    assert ricci.cutlass.load(folder).choose(a, a.T)


@pytest.mark.parametrize(
    "text",
    [
        SCALED + 'c = "bfloat16"\nlayout_d = "column"',
        'a = "int8"\nd = ["int32", "float32"]\ntile = "128x64x64"\nscheduler = "stream_k"',
        'architecture = "sm_80"\na = "bfloat16"\ntile = "64x64x32"\nlayout_b = "row"\nbias = [false, true]',
    ],
)
def test_each_kind_of_problem_agrees_with_its_reference_and_its_peers(built, timed, text):
    profiler = profiling.Profiler(built(text), [(8, 16, 32)])
    found = profiler.profile()
    assert not found.wrong and found.checked == set(profiler.registry.names)
    for kind in profiler.kinds:
        work = profiling.Workload(kind, (8, 16, 32), torch.device("cpu"))
        assert work.error(lambda work=work: work.d.copy_(work.ricci()())) <= 1 < work.error(lambda: None)
