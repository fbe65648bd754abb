"""What WGSL and HLSL lack is made from words, or refused by name."""

import os
from dataclasses import replace
from functools import cache
from unittest import mock

import ml_dtypes
import numpy as np
import pytest

import ricci
from ricci import targets
from ricci.errors import ArgumentError, LimitError, TargetError
from ricci.ir import ops
from ricci.ir.builder import Builder
from ricci.targets.webgpu import runtime
from ricci.targets.webgpu.runtime import VULKAN, WebGpuDevice
from tests.support.parameters import choosing
from tests.support.toolchains import HLSL_ON_VULKAN, require_target


@pytest.fixture(params=["vulkan", HLSL_ON_VULKAN, "directx"])
def shader(request):
    return require_target(request.param)


def _of_every_size(rng, count, dtype):
    return rng.integers(-(2**63), 2**63, count).astype(dtype) >> rng.integers(
        0, 8 * dtype().nbytes, count
    ).astype(dtype)


def test_wide_integers(shader):
    rng = np.random.default_rng(0)
    a, b = (_of_every_size(rng, 50_000, np.int64) for _ in range(2))
    b[b == 0] = 1
    a[:4] = 2**40 + 2**16, 2**40 + 2**16 + 1, 2**56 + 2**32, 2**56 + 2**32 + 1  # ties, and just above them
    forms = {
        "a[N] * b[N] - a[N]": a * b - a,
        "a[N] // b[N]": a // b,
        "a[N] % b[N]": a % b,
        "(a[N] << b[N] % 64) + (a[N] >> b[N] % 64)": (a << b % 64) + (a >> b % 64),
        "a[N].cast(`float32`)": a.astype(np.float32),
        "(a[N] // 2).cast(`float32`).cast(`int64`)": (a // 2).astype(np.float32).astype(np.int64),
    }
    names = [f"y{number}" for number in range(len(forms))]
    text = ";".join(f"{name}[N] = {form}" for name, form in zip(names, forms))
    for got, (form, expected) in zip(ricci.op(text, outputs=names, target=shader)(a, b), forms.items()):
        np.testing.assert_array_equal(got, expected, form)


_FUNCTIONS = {
    **{name: (getattr(np, name), 4) for name in ("exp", "log", "tanh", "sin", "cos")},
    "tan": (np.tan, 6),
    "atan2": (np.arctan2, 4),
    "pow": (np.power, 6),
    "remainder": (np.remainder, 0.5),
}


@pytest.mark.parametrize("name", _FUNCTIONS)
def test_functions_are_accurate_over_their_whole_range(name):
    rng, (exact, ulps) = np.random.default_rng(1), _FUNCTIONS[name]
    anything = rng.integers(2**23, 0x7F800000, (2, 100_000), np.int32).view(np.float32)
    moderate = np.exp2(rng.uniform(-8, 8, (2, 100_000)))
    near_turns = np.tile(np.arange(1, 50_001) * np.pi / 2, (2, 1))
    operands = (np.hstack([anything, moderate, near_turns]) * rng.choice([-1, 1], (2, 250_000))).astype(
        np.float32
    )[: exact.nin]
    call = "a[N] % b[N]" if name == "remainder" else f"{name}({', '.join(['a[N]', 'b[N]'][: exact.nin])})"
    got = ricci.op(f"y[N] = {call}", target=require_target("vulkan"))(*operands)
    with np.errstate(all="ignore"):
        expected = exact(*operands.astype(np.float64))
        rounded = expected.astype(np.float32)
        errors = np.abs(got - expected) / np.spacing(np.abs(rounded))
    is_finite, is_normal = np.isfinite(rounded), np.abs(expected) >= 2.0**-126  # a device may flush the rest
    np.testing.assert_array_equal(got[~is_finite], rounded[~is_finite])
    assert errors[is_finite & is_normal].max() <= ulps
    assert (np.abs(got[is_finite & ~is_normal]) <= 2.0**-126).all()


@pytest.mark.parametrize(
    ("dtype", "update", "reference"),
    [
        (np.int64, "+=.", np.add),
        (np.float32, "+=.", np.add),
        (np.int32, ">=.", np.maximum),
        (np.float32, "<=.", np.minimum),
    ],
)
def test_updates_that_collide(dtype, update, reference, shader):
    rng = np.random.default_rng(2)
    places = rng.integers(0, 7, 3000)
    values = (
        rng.integers(-(2**40), 2**40, 3000)
        if dtype is np.int64
        else rng.integers(-99, 99, 3000).astype(dtype)
    )
    got, expected = np.ones((2, 7), dtype)
    reference.at(expected, places, values)
    ricci.op(f"h[i[N]] {update} x[N]", target=shader)(h=got, i=places, x=values)
    np.testing.assert_array_equal(got, expected)


@pytest.mark.parametrize("dtype", [np.int8, ml_dtypes.bfloat16])
def test_parts_of_a_word_are_stored_whole_and_alone(dtype, shader):
    places, got = np.arange(3000) % 50 * 3, np.full(151, 8, dtype)
    ricci.op("h[i[N]] =. x[N]", target=shader)(
        h=got, i=places, x=(1 + np.arange(3000) // 50 % 2).astype(dtype)
    )
    assert set(got[:150:3].tolist()) <= {1, 2}
    assert (np.delete(got, places) == 8).all()


def test_more_blocks_than_a_dimension_holds():
    x = np.arange(70_000 * 256, dtype=np.int32)
    op = ricci.op("y[N] = x[N] + 1", target=require_target("vulkan"))
    with choosing(lambda schedule: replace(schedule.default(), tile=(1,), threads=256)):
        assert op.explain(x).kernels[0].blocks > 65_535
        np.testing.assert_array_equal(op(x), x + 1)


def test_no_generated_name_hides_a_type():
    b, names = Builder(ops.ONE), []
    for _ in range(65):
        names += [counter.attr.name for counter in b.loop(0, 9)]
    assert not {f"{kind}{bits}" for kind in "iuf" for bits in (16, 32, 64)} & set(names)


def test_sizes_that_may_need_64_bits(shader):
    op = ricci.op("y[A, C] +=! x[A, B, C] * (B % 3)", ["x=float32[A, B, C]"], target=shader)
    for shape in [(3, 50, 7), (1, 1, 1), (2, 0, 5)]:
        x = np.random.default_rng(3).integers(-9, 9, shape).astype(np.float32)
        np.testing.assert_array_equal(op(x), (x * (np.arange(shape[1]) % 3)[:, None]).sum(1))


def test_a_softmax_of_large_products_sees_them_rounded(shader):
    x = np.random.default_rng(4).standard_normal((4, 100), np.float32)
    op = ricci.op("m[N] >=! x[N, C] * s; y[N] +=! exp(x[N, C] * s - m[N])", target=shader)
    np.testing.assert_array_equal(op(x, 1.2345e30), 1)


@pytest.mark.parametrize("name", ["vulkan", "directx"])
@pytest.mark.parametrize(
    ("text", "inputs", "cause"),
    [
        ("y[N] = x[N].cast(`float64`)", ["x=float32[4]"], "needs float64"),
        ("h[i[N]] >=. i[N]", ["h=int64[4]", "i=int64[9]"], "`max` of int64 needs 64-bit atomics"),
    ],
)
def test_what_cannot_be_made_is_refused(text, inputs, cause, name):
    with pytest.raises(LimitError, match=cause):
        ricci.op(text, inputs, target=name).source()


def test_limits_of_the_device_are_named(monkeypatch):
    device = targets.find_device(require_target("vulkan"))
    count = device.target.capabilities.buffers
    if count < 100:
        text = "y[N] = " + " + ".join(f"x{number}[N]" for number in range(count))
        with pytest.raises(LimitError, match=f"takes {count + 1} arrays"):
            ricci.op(text, target="vulkan")(*np.ones((count, 4), np.float32))
    monkeypatch.setattr(device, "largest_array", 64)
    with pytest.raises(LimitError, match="400 bytes is past the limit"):
        ricci.op("y[N] = -x[N]", target="vulkan")(np.ones(100, np.float32))


def test_an_adapter_that_is_not_there_is_named(monkeypatch):
    require_target("vulkan")
    monkeypatch.setenv("WGPUPY_WGPU_ADAPTER_NAME", "no such card")
    with pytest.raises(TargetError, match="'no such card', but the Vulkan adapters are"):
        WebGpuDevice(VULKAN)


def test_a_device_that_will_not_open_is_named(monkeypatch):
    require_target("vulkan")
    device = WebGpuDevice(VULKAN)
    monkeypatch.setattr(device._adapter, "request_device_sync", mock.Mock(side_effect=RuntimeError("lost")))
    with pytest.raises(TargetError, match=r"cannot open .*: lost"):
        device.allocate(4)


def test_looking_for_adapters_is_silent_and_leaves_the_environment(monkeypatch, capfd):
    require_target("vulkan")
    monkeypatch.delenv("XDG_RUNTIME_DIR", raising=False)
    WebGpuDevice(VULKAN)
    assert not capfd.readouterr().err and "XDG_RUNTIME_DIR" not in os.environ


def test_hlsl_states_its_binding_layout():
    source = ricci.op("y[N] = x[N] * scale", ["x=float32[N]", "scale=float32"], target="directx").source()
    assert "`scale` as float32" in source and "p1 : register(u1)" in source


@pytest.fixture
def borrowed_adapter(monkeypatch):
    """wgpu's other interfaces get Vulkan's adapter. All the rest is their own."""
    require_target("vulkan")
    choose, asked = runtime._choose_adapter, []
    monkeypatch.setattr(
        runtime, "_choose_adapter", lambda wgpu, api: asked.append(api.name) or choose(wgpu, VULKAN)
    )
    monkeypatch.setattr(WebGpuDevice, "of", cache(WebGpuDevice))
    monkeypatch.setattr(targets, "_devices", {})
    return asked


@pytest.mark.parametrize(
    ("name", "interface", "native"), [("directx", "D3D12", "[numthreads("), ("metal", "Metal", "kernel void")]
)
def test_host_arrays_run_as_wgsl(name, interface, native, borrowed_adapter):
    """There a thread may not store one word of a cell, so transposed tiles have cells of one word."""
    a, b = np.random.default_rng(5).integers(-9, 9, (2, 96, 64)).astype(np.float32)
    op, wgsl = (ricci.op("c[M, N] +=! a[M, K] * b[N, K]", target=name + way) for way in ("", ":wgsl"))
    np.testing.assert_array_equal(op(a, b), a @ b.T)
    np.testing.assert_array_equal(wgsl(ricci.asarray(a, name), ricci.asarray(b, name)).numpy(), a @ b.T)
    assert borrowed_adapter == [interface]
    assert "var<workgroup> tile0: array<u32," in wgsl.source(a, b) and native in op.source(a, b)
    assert op.explain(a, b).target == f"{name}:wgsl"


def test_metal_is_timed_by_the_host(borrowed_adapter):
    device = targets.find_device("metal")
    assert device.seconds_between(device.mark(0), device.mark(0)) > 0
    assert "timestamp-query" not in device._device.features


def test_wgpu_s_arrays_are_not_pytorch_s(borrowed_adapter):
    with pytest.raises(ArgumentError, match="is on metal:0, but the op's target is metal:mps"):
        ricci.op("y[N] = -x[N]", target="metal:mps")(ricci.asarray(np.ones(3, np.float32), "metal"))
