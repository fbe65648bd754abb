"""Tensors on ROCm, MPS and XPU devices: real ones where there are any, and pretended ones on stand-ins."""

from types import SimpleNamespace

import pytest

import ricci
from ricci import targets
from ricci.errors import ArgumentError, RangeError
from ricci.runtime.fault_words import FaultWord
from tests.support.toolchains import HIP_STAND_INS, METAL_STAND_IN, require_target

torch = pytest.importorskip("torch")

from tests.support.pretended_tensors import pretend  # noqa: E402

TWO_KERNELS = "s[C] +=! x[N, C]; y[N] +=! x[N, C] * s[C]"  # `s` goes through the arena
_STREAM = 5 << 40
_REAL = {"cuda": "hip", "mps": "metal:mps", "xpu": "sycl:xpu"}
_STAND_INS = {"cuda": HIP_STAND_INS[0], "mps": METAL_STAND_IN, "xpu": "sycl"}


def _real(kind):
    if not getattr(torch, kind).is_available() or (kind == "cuda" and not torch.version.hip):
        pytest.skip(f"PyTorch has no device for {_REAL[kind]}")
    require_target(_REAL[kind])
    return lambda tensor: tensor.to(kind)


def _pretended(kind, patch):
    device = targets.find_device(require_target(_STAND_INS[kind]))
    if kind == "xpu":
        if device.flush_bytes:
            pytest.skip("only a CPU's kernels can read the host's tensors")
        # Its copies and waits would be in PyTorch's queue, and here they are not.
        launcher = device.launcher

        def waiting(entry, blocks):
            launch = launcher(entry, blocks)
            return lambda *arguments: (launch(*arguments), device.synchronize())

        patch.setattr(device, "launcher", waiting)
        patch.setattr(torch._C, "_xpu_getCurrentRawStream", lambda _: device.default_queue, raising=False)
    if kind == "cuda":
        patch.setattr(torch.version, "hip", "6.3")
        patch.setattr(torch.cuda, "device_count", lambda: 2)
        patch.setattr(torch._C, "_cuda_getCurrentRawStream", lambda _: _STREAM, raising=False)
    patch.setattr(targets, "_devices", {(_REAL[kind], 0): device})
    return pretend(patch, kind)


@pytest.fixture(params=[f"{way} {kind}" for way in ("pretended", "real") for kind in _REAL])
def gpu(request, monkeypatch):
    way, kind = request.param.split()
    monkeypatch.setattr(FaultWord, "every", [])
    move = _real(kind) if way == "real" else _pretended(kind, monkeypatch)
    return SimpleNamespace(move=move, target=_REAL[kind])


def whole(*shape):
    return torch.randint(-4, 5, shape, generator=torch.Generator().manual_seed(0)).float()


def test_results_stay_on_the_device(gpu):
    made, x = ricci.op(TWO_KERNELS, target=gpu.target.partition(":")[0]), whole(33, 70)
    for _ in range(2):
        result = made(moved := gpu.move(x))
        assert result.device == moved.device
        assert result.tolist() == (x * x.sum(0)).sum(1).tolist()


def test_tropical_products_take_them(gpu):
    a, b = whole(33, 20), whole(20, 41)
    values, winners = ricci.tropical.matmul(gpu.move(a), gpu.move(b), argmax=True)
    assert [values.tolist(), winners.tolist()] == [x.tolist() for x in (a[:, :, None] + b).max(1)]


def test_gradients_reach_them(gpu):
    x = gpu.move(whole(9, 40)).requires_grad_()
    (gradient,) = torch.autograd.grad(ricci.op("y[N] +=! x[N, C] * x[N, C]")(x), x, gpu.move(whole(9)))
    assert gradient.tolist() == (2 * whole(9, 40) * whole(9)[:, None]).tolist()


def test_views_and_out(gpu):
    made, x, out = ricci.op("y[N, C] = x[N, C] + 1"), whole(9, 65), gpu.move(torch.zeros(10, 64))
    for _ in range(2):
        made(gpu.move(x)[:, 1:], out=out[1:])
    assert out.tolist() == [[0] * 64, *(x[:, 1:] + 1).tolist()]


def test_writes_to_separate_buffers_and_to_one(gpu):
    made, a, b = ricci.op("a[N] +=. 1; b[N] +=. 2"), gpu.move(torch.zeros(4096)), gpu.move(torch.zeros(4096))
    made(a, b)
    assert (set(a.tolist()), set(b.tolist())) == ({1}, {2})
    with pytest.raises(ArgumentError, match="share memory"):
        made(a[:-1], a[1:])


def test_a_fault_is_raised_later_and_once(gpu):
    made, x = ricci.op("y[N] = x[i[N]]"), gpu.move(whole(4))
    made(x, gpu.move(torch.tensor([1, 4])))
    with pytest.raises(RangeError):
        ricci.synchronize()
    assert made(x, gpu.move(torch.tensor([1, 3]))).tolist() == whole(4)[[1, 3]].tolist()


def test_another_target_is_refused(gpu):
    with pytest.raises(ArgumentError, match="but the op's target is cuda"):
        ricci.op("y[N] = x[N]", target="cuda")(gpu.move(whole(4)))


def test_a_rocm_tensor_is_computed_on_the_current_stream(monkeypatch):
    move = _pretended("cuda", monkeypatch)
    assert ricci.op("y[N] = -x[N]")(move(torch.ones(2))).tolist() == [-1, -1]
    assert targets.find_device("hip").runtime.launches[-1] == (0, _STREAM)
