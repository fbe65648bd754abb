import copy
from types import SimpleNamespace

import numpy as np
import pytest

import ricci
from ricci.compat import autort, perform
from ricci.tuning import store
from tests.runtime.processes import output_of, start
from tests.support.homes import forget_ops
from tests.support.toolchains import require_target

torch = pytest.importorskip("torch")

AFFINE = {"ir": "affine[N] = x[N] * gain + shift + b[N]", "inputs": ["x=float32[N]", "b=float32[N]"]}


def test_an_export_is_tuned_called_and_kept(device):
    sigmoid = autort.export(
        ir="sigmoid_f32[N] = 1 - 1 / (1 + data[N].call(strs.exp))",
        inputs=["data=float32[N:4096000]"],
        config="tune:5",
    )
    assert {record.target.partition(":")[0] for record in store.everything()} == {device.type}
    data = torch.linspace(-4, 5, 10, device=device)
    assert autort.ops.sigmoid_f32 is sigmoid
    torch.testing.assert_close(sigmoid(data), data.sigmoid())
    forget_ops()
    torch.testing.assert_close(autort.ops.sigmoid_f32(data), data.sigmoid())
    torch.testing.assert_close(ricci.ops.sigmoid_f32(data), data.sigmoid())


def test_two_writes_make_a_stable_sort(device):
    autort.export(ir="flags[v[N] % 3, N] = 1", inputs=["v=int32[N]", "flags=int32[3, N]"], name="mark")
    autort.export(
        ir="dst[slot[N] - 1] = src[N % src.size(0)].when(slot[N] > 0)",
        inputs=["slot=int32[N]", "src=int32[M]", "dst=int32[M]"],
        config="~N~:[1,256,1]",
    )
    numbers = [5, 9, -4, 7, 3, 8, 1, 12, 2]
    v = torch.tensor(numbers, dtype=torch.int32, device=device)
    flags, ordered = v.new_zeros(3, len(v)), torch.zeros_like(v)
    assert autort.ops.mark(v, flags) is flags
    autort.ops.dst(flags.view(-1).cumsum(0, dtype=torch.int32) * flags.view(-1), v, ordered)
    assert ordered.tolist() == sorted(numbers, key=lambda number: number % 3)
    assert not store.everything()


def test_a_product_of_packed_weights_into_a_view(device):
    product = autort.export(
        ir="""
            nibble[K, N] = (packed[K / 8, N] >> (K % 8 * 4)).call(strs.bitwise_and, 15) * x[K].like(1)
            y[N] +=! x[K] * (scales[K / 16, N] * (nibble[K, N] - 8)).to(x.dtype())
        """,
        inputs=["x=float32[K:64]", "packed=int32[L:8,N:16]", "scales=float32[G:4,N:16]"],
        config="~N~:[4,2],~K~:[8],~@x~:1",
    )
    random = np.random.default_rng(0)
    nibbles, x, scales = random.integers(0, 16, (32, 5)), random.random(32, "f"), random.random((2, 5), "f")
    packed = (nibbles.reshape(4, 8, 5) << 4 * np.arange(8)[:, None]).sum(1).astype(np.int32)
    cache = torch.zeros(3, 5, device=device)
    product(*(torch.from_numpy(a).to(device) for a in (x, packed, scales)), out=cache[1])
    expected = x @ (scales.repeat(16, 0) * (nibbles - 8))
    np.testing.assert_allclose(cache.cpu(), np.outer([0, 1, 0], expected), atol=1e-4)


def test_built_in_ops_take_extra(device):
    x = torch.linspace(-1, 2, 8, device=device)
    normed = autort.ops.rmsnorm_f32(x, (x * x).sum().view(1), x, extra=[1 / 8])
    torch.testing.assert_close(normed.cpu(), torch.nn.functional.rms_norm(x.cpu(), [8], x.cpu(), 1e-5))
    frequencies, cache = torch.ones(1, 4, device=device), torch.zeros(2, 8, device=device)
    autort.ops.rotate_f32(frequencies, x, cache[0], extra=[0])
    autort.ops.rotate_f32(frequencies, x, out=cache[1], extra=[np.pi])
    torch.testing.assert_close(cache.cpu(), torch.stack([x, -x]).cpu())


def test_every_way_to_give_the_results_array():
    affine, x = autort.export(**AFFINE), np.arange(4, dtype=np.float32)
    for call in (
        lambda out: affine(x, x, out=out, extra=[2.0, 1.0]),
        lambda out: affine(x, x, out, extra=(2.0, 1.0)),
        lambda out: affine(x, x, out, out=2, extra=[2.0, 1.0]),
        lambda out: affine(out, x, x, out=0, extra=[2.0, 1.0]),
    ):
        out = np.zeros_like(x)
        assert call(out) is out
        np.testing.assert_array_equal(out, 3 * x + 1)


def test_out_is_the_tensor_that_an_op_writes():
    shift = autort.export(ir="y[i[N]] = x[N]", inputs=["i=int32[N]", "y=int32[M]", "x=int32[N]"])
    y = np.zeros(3, np.int32)
    assert shift(np.int32([2, 0]), np.int32([7, 8]), out=y) is y and y.tolist() == [8, 0, 7]


def test_extra_serves_numbers_that_are_declared_first():
    scale = autort.export("y[N] = x[N] * gain", ["gain=float32", "x=float32[N]"])
    assert repr(scale) == "<autort op y(x, extra=[gain])>"
    np.testing.assert_array_equal(scale(np.ones(3, "f"), extra=[4]), [4, 4, 4])


@pytest.mark.parametrize(
    "count, options, message",
    [
        (2, {}, "`extra` must be a list of 2"),
        (2, {"extra": 1.0}, "`extra` must be a list of 2"),
        (1, {"extra": [1, 2]}, "takes 2 tensors, not 1"),
        (2, {"extra": [1, 2], "out": 2}, "not the position"),
    ],
)
def test_a_wrong_call_is_shown_the_right_one(count, options, message):
    with pytest.raises(ricci.Error, match=rf"{message}.*affine\(x, b, extra=\[gain, shift\]\)"):
        autort.export(**AFFINE)(*[np.ones(3, "f")] * count, **options)


@pytest.mark.parametrize(
    "changes, message",
    [
        ({"config": "tune"}, "Write `tune:5`"),
        ({"config": "tune:-1"}, "Write `tune:5`"),
        ({"config": 5}, "takes a string"),
        ({"ir": None}, "program is missing"),
        ({"ir": None, "source": "void main() {}", "dev": 0}, "no `source`"),
        ({"colour": 1}, "not `colour`"),
        ({"name": "a/b"}, "cannot be saved as"),
    ],
)
def test_a_refused_export_keeps_nothing(changes, message, home):
    with pytest.raises(ricci.Error, match=message):
        autort.export(**AFFINE | changes)
    assert not home.exists() and not hasattr(autort.ops, "affine")


def test_an_export_serves_its_process_where_it_cannot_be_saved(home):
    home.write_text("not a folder")
    with pytest.warns(UserWarning, match="this process only"):
        affine = autort.export(**AFFINE)
    assert autort.ops.affine is affine and ricci.ops.affine is affine.op


@pytest.mark.filterwarnings("error::UserWarning")
def test_integer_division_never_warns():
    text, inputs, x = "halved[N] = x[N] / 2", ["x=int32[N]"], torch.tensor([7, -7], dtype=torch.int32)
    exported = autort.export(text, inputs)
    forget_ops()
    for halve in (exported, copy.deepcopy(exported), autort.ops.halved):
        assert halve(x).tolist() == [3, -4]
    with pytest.warns(UserWarning, match="rounds down"):
        ricci.op(text, inputs)


def test_calls_join_a_compiled_graph():
    affine, rmsnorm, x = autort.export(**AFFINE), autort.ops.rmsnorm_f32, torch.linspace(-1, 2, 8)

    def model(x):
        y = affine(x, x, extra=[2.0, 1.0])
        return rmsnorm(y, (y * y).sum().view(1), x, extra=[1 / 8])

    compiled = torch.compile(model, backend="eager", fullgraph=True)
    torch.testing.assert_close(compiled(x), torch.nn.functional.rms_norm(3 * x + 1, [8], x, 1e-5))
    torch.compiler.reset()


def test_perform_leaves_out_the_first_call(monkeypatch, capsys):
    clock = SimpleNamespace(now=0.0, perf_counter=lambda: clock.now)

    def call():
        clock.now += 1 / 64 if clock.now else 8

    monkeypatch.setattr(perform, "time", clock)
    assert autort.perform(call, text="mine") == 1 / 64
    assert capsys.readouterr().out.startswith("mine: 15.6")


def test_scripts_run_on_riccis_own_device():
    """In a process of its own, since a device stays registered."""
    code = """
import torch
from ricci.compat import autort
from ricci.compat.antares import CustomOp

device = autort.device()
v = torch.tensor([4, 0, 5], dtype=torch.int32).to(device)
autort.export(ir="flags[v[N] % 3, N] = 1", inputs=["v=int32[N]", "flags=int32[3, N]"], name="mark")
flags = autort.ops.mark(v, torch.zeros(3, 3, dtype=torch.int32).to(device))
is_set = CustomOp("y[R, N] = flags[R, N] > 0", {"flags": flags}, device=device).emit()(flags)
assert is_set.device == device != torch.device("cpu") and is_set.dtype == torch.int8
print(is_set.cpu().tolist())
"""
    printed = output_of(start(code, RICCI_TARGET=require_target("vulkan")))
    assert printed == "[[0, 1, 0], [1, 0, 0], [0, 0, 1]]"


@pytest.mark.filterwarnings("error:Dynamo")
def test_a_compiled_function_may_be_the_first_to_name_an_op():
    a = torch.arange(4.0).view(2, 2)
    torch.testing.assert_close(torch.compile(lambda: autort.ops.gemm_f32(a, a), backend="eager")(), a @ a)
    torch.compiler.reset()
