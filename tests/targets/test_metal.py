"""MSL on fibres and before clang, and what Metal lacks."""

import numpy as np
import pytest

import ricci
from ricci import targets
from ricci.errors import LimitError
from ricci.targets.device import Entry
from tests.support import platform_checks
from tests.support.metal_stand_in.shaders import address_space_errors
from tests.support.platform_checks import CHECKS, kernels_in
from tests.support.samples import SAMPLES
from tests.support.toolchains import METAL_STAND_IN, require_program, require_target

_PROGRAMS = {name: (s.text, s.arguments()) for name, s in SAMPLES.items() if "float64" not in repr(s)}
_PROGRAMS["atomics"] = platform_checks.SCATTERS, platform_checks.scatter_arguments()
_PROGRAMS["numbers"] = "y[N] +=! x[N, C] * a", {"x": np.ones((3, 512), np.int64), "a": 2}


@pytest.fixture(params=[METAL_STAND_IN, "metal:mps"])
def metal(request):
    return require_target(request.param)


def _kernels(name):
    text, arguments = _PROGRAMS[name]
    return kernels_in(ricci.op(text, target="metal").source(**arguments))


@pytest.mark.parametrize("name", _PROGRAMS)
def test_address_spaces(name):
    assert {address_space_errors(require_program("clang"), source) for source in _kernels(name)} == {""}


@pytest.mark.parametrize(
    ("name", "right", "wrong"),
    [("atomics", "(device atomic_uint*)", "(atomic_uint*)"), ("matmul", "*(threadgroup ", "*(device ")],
)
def test_a_wrong_address_space_would_show(name, right, wrong):
    source = next(source for source in _kernels(name) if right in source)
    assert "address space" in address_space_errors(require_program("clang"), source.replace(right, wrong))


@pytest.mark.parametrize("check", CHECKS)
def test_results(metal, check):
    check(metal)


def test_arithmetic_on_numbers_keeps_float64(metal):
    text = "y[N] = x[N] * (1 - beta); z[N] = x[N] * (1 / beta).when(beta < 0.5, 7.0) + n"
    made, x = ricci.op(text, outputs=["y", "z"], target=metal), np.arange(1, 6, dtype=np.float32)
    np.testing.assert_array_equal(made(x, 1 - 1e-12, 3), [x * np.float32(1 - (1 - 1e-12)), x * 7 + 3])
    assert [made(x, zero, 3)[1][0] for zero in (0.0, -0.0)] == [np.inf, -np.inf]


def test_a_choice_between_numbers(metal):
    x = np.array([-1, 1], np.float32)
    y = ricci.op("y[N] = x[N] * (1 - a).when(x[N] > 0, a)", target=metal)(x, 0.25)
    assert y.tolist() == [-0.25, 0.75]


def test_bundles_stay_within_the_buffers():
    text = "; ".join(f"y{i}[N{i}] = a{i}[N{i}] + b{i}[N{i}]" for i in range(12))
    inputs = [f"{name}{i}=float32[{50 + i}]" for i in range(12) for name in "ab"]
    made = ricci.op(text, inputs, outputs=[f"y{i}" for i in range(12)], target="metal")
    assert [source.count("[[buffer(") for source in kernels_in(made.source())] == [30, 6]


@pytest.mark.parametrize(
    ("text", "inputs", "problem"),
    [
        ("y[N] = x[N]", ["x=float64[4]"], "needs float64, which metal lacks"),
        ("y[N]: float32 = sin(x[N].cast(`float64`))", ["x=float32[4]"], "needs float64"),
        ("t[i[N]] max=. x[N]", ["t=int64[4]", "i=int32[9]", "x=int64[9]"], "64-bit atomics"),
        (
            f"y[N] = {' + '.join(f'x{i}[N]' for i in range(30))}",
            [f"x{i}=int32[4]" for i in range(30)],
            "31 arrays",
        ),
    ],
    ids=["tensor", "cast", "atomics", "bindings"],
)
def test_refusals(text, inputs, problem):
    with pytest.raises(LimitError, match=problem):
        ricci.op(text, inputs, target="metal").source()


def test_a_grid_past_32_bits_is_refused(metal):
    with pytest.raises(LimitError, match="4,294,967,296 threads"):
        targets.find_device(metal).launcher(Entry("", 1, (), 256, 0), 1 << 24)
