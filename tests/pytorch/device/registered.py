"""Ricci's torch device against eager mode on the CPU. `test_device.py` runs this in a process of its own.

Any operator that runs on the CPU fails its test, unless that expects it.
"""

import copy
import io
import os
import struct
import warnings

import pytest
import torch
import torch.nn.functional as F
import transformers
from torch import nn

import ricci
from benchmarks import device as benchmark
from examples import llama, mnist
from ricci.errors import ArgumentError, RangeError, TargetError
from ricci.pytorch.device import variants
from ricci.pytorch.device.memory import TENSORS
from tests.support.effort import thorough
from tests.support.llama_checkpoint import save_checkpoint

TARGET, CPU = os.environ["TARGET_UNDER_TEST"], torch.device("cpu")
pytestmark = pytest.mark.filterwarnings("error:.* runs on the CPU")

torch.ones(1, requires_grad=True).sum().backward()  # after which autograd has no thread for a new device
DEVICE = ricci.device(TARGET)


def _random(device, *shape):
    return torch.randn(shape).to(device)


def _agree(compute, **tolerances):
    """`compute` takes a device, and gives tensors on it."""
    torch.manual_seed(0)
    found = compute(DEVICE)
    torch.manual_seed(0)
    assert found and all(tensor.device == DEVICE for tensor in found)
    torch.testing.assert_close([x.cpu() for x in found], list(compute(CPU)), **tolerances)


def _network(device):
    return nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 4)).to(device)


@pytest.fixture
def traces(monkeypatch):
    """The operators that are compiled during the test."""
    seen, trace = [], variants.trace
    monkeypatch.setattr(variants, "trace", lambda op, *rest: seen.append(op) or trace(op, *rest))
    return seen


def test_a_process_has_one_target(monkeypatch):
    monkeypatch.setenv("RICCI_TARGET", TARGET)
    assert ricci.device() == ricci.device(TARGET) == torch.device("ricci:0")
    with pytest.raises(TargetError, match=f"in this process that is {TARGET}"):
        ricci.device("opencl" if TARGET == "vulkan" else "vulkan")


@pytest.mark.parametrize("name", ["bool", "float16-anywhere", "int64", "complex64-anywhere"])
def test_copies_touch_only_their_own_elements(name):
    dtype = getattr(torch, name.partition("-")[0])

    def compute(device):
        x = (torch.randn(40, 35) * 2).round().to(dtype).to(device)
        for part in (x[0, :3], x[17:, 1::2]):
            part.copy_(torch.randn(part.shape[-1]).round())
        return x, x[3], x.T[1:, 30:], x[:0]

    _agree(compute, rtol=0, atol=0)


def test_views_share_memory_anywhere():
    def compute(device):
        x = _random(device, 9, 50)
        rows = x[1:].view(4, 100)
        rows[3].mul_(2)
        x[:, 7] = 5
        x[2:4].add_(x[5:7])
        return x, rows, x.T[3:] * x[:, 0], x[1:, 1:] @ x[2:, 1:].T

    _agree(compute)


def test_a_write_reads_the_old_values():
    x = torch.arange(3000.0).to(DEVICE)
    x[1:].add_(x[:-1])
    assert x.tolist() == [0, *range(1, 5999, 2)]


def test_a_list_is_written_in_order_and_autograd_notices():
    x, y = torch.tensor([1.0, 2]).to(DEVICE), torch.tensor([10.0, 20]).to(DEVICE)
    torch._foreach_add_([x, y], [y, x])
    torch._foreach_add_([x, x[1:]], [y, y[:1]])
    assert (x.tolist(), y.tolist()) == ([32, 85], [21, 42])
    loss = (x.requires_grad_() * y).sum()
    torch._foreach_zero_([y])
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_pending_signs_and_conjugates_count():
    def compute(device):
        z, w = (torch.randn(4, dtype=torch.complex64).to(device) for _ in range(2))
        negated = z.conj().imag
        results = negated * 2, negated.clone(), negated.half()
        negated.copy_(_random(device, 4))
        negated[:2].copy_(torch.randn(2))
        w.conj().copy_(torch.randn(4, dtype=torch.complex64))
        return *results, z, w

    _agree(compute)


def test_the_default_type_may_change():
    counts, found = torch.tensor([1, 2]).to(DEVICE), []
    for dtype in (torch.float32, torch.float16):
        torch.set_default_dtype(dtype)
        try:
            found += (counts / 2).dtype, torch.ones(2, device=DEVICE).dtype
        finally:
            torch.set_default_dtype(torch.float32)
    assert found == [torch.float32] * 2 + [torch.float16] * 2


def test_a_moved_model_keeps_its_parameters():
    """So shared ones stay shared, and an earlier optimizer still trains it."""
    model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))
    weight = model[1].weight = model[0].weight
    values = weight.detach().clone()
    for device in (DEVICE, CPU):
        model.to(device)
        assert model[0].weight is model[1].weight is weight and weight.device == device
        assert torch.equal(weight.cpu(), values)


def test_a_lazy_module_moves():
    assert nn.LazyLinear(3).to(DEVICE).half().weight.device == DEVICE


def test_out_resizing_and_setting():
    def compute(device):
        x, wide = _random(device, 3, 4), torch.zeros(4, 3, device=device)
        grown = torch.add(x, 2, out=torch.empty(0, device=device))
        assert torch.mul(x, x, out=wide.T).shape == x.shape
        alias = torch.empty(0, device=device).set_(grown)
        alias.neg_()
        steps = torch.arange(1, 2, 0.25, out=torch.empty(2, 2, device=device))
        return grown, wide, x.clone().resize_(5, 4)[:3], steps

    _agree(compute)


@pytest.mark.parametrize("foreach", [True, False])
def test_training_with_adam(foreach, traces):
    def compute(device):
        model, x, labels = _network(device), _random(device, 6, 8), torch.randint(4, (6,)).to(device)
        optimizer = torch.optim.AdamW(model.parameters() if foreach else [model[0].weight], foreach=foreach)
        for step in range(8):
            if step == 2:  # by which the step sizes have been seen to change
                traces.clear()
            optimizer.zero_grad()
            F.cross_entropy(model(x), labels).backward()
            optimizer.step()
        assert not traces
        return list(model.parameters())

    _agree(compute)


def test_sizes_numbers_and_offsets_vary_without_compiling(traces):
    def compute(device):
        cache, results = torch.zeros(40, 6, device=device), []
        for position in range(30):
            if position == 8:
                traces.clear()
            cache[position] = _random(device, 6) * (position + 0.5) - position
            results.append(cache[: position + 1].sum(0))
        assert not traces
        return results

    _agree(compute, rtol=1e-5, atol=1e-4)


def test_numbers_that_compare_equal_are_told_apart():
    x = torch.ones(2, dtype=torch.bool).to(DEVICE)
    assert [(x * n).dtype for n in (True, 1, 1.0)] == [torch.bool, torch.int64, torch.float32]
    assert [(x * n).cpu().signbit().any().item() for n in (0.0, -0.0)] == [False, True]


def test_layers_with_state():
    def compute(device):
        layers = nn.Sequential(nn.Conv1d(2, 3, 3), nn.BatchNorm1d(3), nn.Flatten()).to(device)
        lstm, gru = nn.LSTMCell(9, 3).to(device), nn.GRUCell(3, 3).to(device)
        y = gru(lstm(layers(_random(device, 4, 2, 5)))[0])
        y.sum().backward()
        return y, layers[0].weight.grad, lstm.bias_hh.grad, *layers.buffers()

    _agree(compute, rtol=1e-4, atol=1e-5)


def test_indexing_and_resampling():
    def compute(device):
        x = _random(device, 3, 4).requires_grad_()
        x[[0, 2, 0]].sum().backward()
        return x.grad, F.interpolate(x.detach()[None, None], scale_factor=2)

    _agree(compute)


def test_random_numbers_follow_the_seed():
    torch.manual_seed(1)
    first, second = (torch.randn(4000, device=DEVICE).cpu() for _ in range(2))
    torch.manual_seed(1)
    assert torch.equal(torch.randn(4000, device=DEVICE).cpu(), first) and not torch.equal(first, second)
    assert abs(first.mean()) < 0.1 and abs(first.std() - 1) < 0.1


def test_printing_copying_and_saving_anywhere():
    torch.manual_seed(0)
    model, file = _network(DEVICE), io.BytesIO()
    weight = model[0].weight.detach()
    assert repr(weight[1, :3]) == f"{repr(weight.cpu()[1, :3])[:-1]}, device='ricci:0')"
    torch.save({"whole": weight, "row": weight[1]}, file)
    twin, expected = copy.deepcopy(model), weight.cpu()
    weight.zero_()
    assert twin[0].weight.device == DEVICE and torch.equal(twin[0].weight.cpu(), expected)
    for place in (None, "cpu"):
        loaded = torch.load(io.BytesIO(file.getvalue()), map_location=place)
        assert loaded["whole"].device == (CPU if place else DEVICE)
        assert torch.equal(loaded["whole"].cpu(), expected)
        assert loaded["row"].data_ptr() == loaded["whole"][1].data_ptr()
    assert [batch.tolist() for batch in torch.utils.data.DataLoader([3], pin_memory=True)] == [[3]]


def test_an_operator_without_a_lowering_warns_once():
    def compute(device):
        x, values = _random(device, 3, 5), torch.empty(0, device=device)
        torch.kthvalue(x[1:], 2, out=(values, torch.empty(0, dtype=torch.int64, device=device)))
        repeated = x[:1].clone().expand(2, 5).fill_(2)
        return values, repeated, *x.kthvalue(1), x.nonzero(), x[1:].nonzero()

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        _agree(compute)
    assert [str(warning.message).split(",")[0] for warning in caught] == [
        f"aten.{name} runs on the CPU" for name in ("kthvalue", "fill_", "nonzero")
    ]
    assert {warning.filename for warning in caught} == {__file__}


def test_mistakes_are_named():
    x = torch.ones(2, 3, device=DEVICE)
    with pytest.raises(ArgumentError, match=r"aten\.add got tensors on ricci:0 and on cpu"):
        x + torch.ones(3)
    with pytest.raises(RuntimeError, match="shapes cannot be multiplied"):
        x @ x
    with pytest.raises(ArgumentError, match="there is no device ricci:1"):
        x.to("ricci:1")
    with pytest.raises(RangeError, match=r"aten\.index: an index is out of range"):
        x[torch.tensor([2])].cpu()
    assert (x[torch.tensor([1])] + torch.tensor(2.0)).tolist() == [[3, 3, 3]]


def test_ops_take_tensors_where_they_lie_anywhere(monkeypatch):
    squares, double = ricci.op("y[N] +=! x[N, C] * x[N, C]"), ricci.op("x[N] = x[N] * 2", ["x=float32[N]"])
    torch.manual_seed(0)
    host = torch.randn(5, 4)
    x, out = host.to(DEVICE).requires_grad_(), torch.zeros(200).to(DEVICE)
    with monkeypatch.context() as patch:
        for transfer in ("upload", "download"):
            patch.setattr(TENSORS.device, transfer, None)
        with ricci.profile() as profile, torch.no_grad():
            for start in (0, 4, 128, 133):  # two on a boundary, and two off it
                squares(x[1:], out=out[start : start + 4])
            double(out[5:7])
        squares(x[1:]).sum().backward()
    expected = torch.zeros(200)
    for start in (0, 4, 128, 133):
        expected[start : start + 4] = host[1:].square().sum(1)
    expected[5:7] *= 2
    torch.testing.assert_close(out.cpu(), expected)
    torch.testing.assert_close(x.grad.cpu(), torch.cat([torch.zeros(1, 4), 2 * host[1:]]))
    assert len(profile._spans) == 5 + 2  # only a result for an `out` off a boundary is copied


def test_an_op_s_fault_is_raised_by_a_read_and_makes_no_call_wait(monkeypatch):
    gather, x = ricci.op("y[N] = x[i[N]]"), torch.arange(3.0).to(DEVICE)
    good, bad = torch.tensor([2, 0]).to(DEVICE), torch.tensor([3, 0]).to(DEVICE)
    with monkeypatch.context() as patch:
        patch.setattr(TENSORS.device, "download", None)
        results = [gather(x, indices) for indices in (good, bad, good)]
    with pytest.raises(RangeError):
        results[2].cpu()
    assert results[2].tolist() == [2, 0]


def test_compiled_functions_take_any_offset():
    def function(x, total):
        total.add_(x.softmax(1).sum(0))
        torch._dynamo.graph_break()
        return x.relu() * total

    def compute(device):
        x, total = _random(device, 9, 32), torch.zeros(64, device=device)
        run = torch.compile(function, backend="ricci") if device == DEVICE else function
        return total, run(x[:4], total[:32]), run(x[1:5], total[3:35]), run(x[2:], total[:32])

    _agree(compute)


def test_a_compiled_model_has_gradients():
    def compute(device):
        model, x = _network(device), _random(device, 6, 8)
        y = (torch.compile(model, backend="ricci") if device == DEVICE else model)(x)
        y.backward(y.detach())
        return y, *(parameter.grad for parameter in model.parameters())

    _agree(compute)


def test_a_long_run_uses_its_memory_again(monkeypatch):
    """It also has more distinct numbers than wgpu's buffer of constants holds."""
    x = torch.zeros(4, device=DEVICE)
    for number in range(1, 5001):
        x = x + float(number)
        if number == 10:
            monkeypatch.setattr(TENSORS.device, "allocate", None)
        if number % 1000 == 0:  # which drops what waiting launches were bound with
            TENSORS.device.free(type(TENSORS.device).allocate(TENSORS.device, 4))
    assert x.tolist() == [5000 * 5001 // 2] * 4


@thorough
def test_the_benchmark_checks_every_side(capsys):
    benchmark.main([TARGET, "--sizes", "tiny", "--seconds", "0"])
    assert capsys.readouterr().out.count("x |") == 4


def test_the_mnist_example_anywhere(tmp_path, monkeypatch):
    generator = torch.Generator().manual_seed(0)
    labels = torch.arange(64, dtype=torch.uint8) % 3
    images = (
        torch.randint(100, (64, 4, 3), generator=generator).byte()
        + 70 * torch.eye(3).byte()[labels.long(), None]
    )
    for part in mnist.PARTS:
        array = (images if "images" in part else labels).numpy()
        header = struct.pack(f">4B{array.ndim}I", 0, 0, 8, array.ndim, *array.shape)
        (tmp_path / part).write_bytes(header + array.tobytes())
    models, build = [], mnist.perceptron
    monkeypatch.setattr(mnist, "perceptron", lambda *sizes: models.append(build(*sizes)) or models[-1])
    options = ["--data", str(tmp_path), "--epochs", "3", "--batch", "16", "--device"]
    score = mnist.main([*options, TARGET])

    def eager(model, loss_fn, optimizer, example):
        def step(x, y):
            optimizer.zero_grad()
            (loss := loss_fn(model(x), y)).backward()
            optimizer.step()
            return loss

        return step

    monkeypatch.setattr(ricci.train, "compile", eager)
    assert mnist.main([*options, "cpu"]) == score > 0.9
    found, expected = (model.state_dict() for model in models)
    assert all(tensor.device == DEVICE for tensor in found.values())
    torch.testing.assert_close({name: tensor.cpu() for name, tensor in found.items()}, dict(expected))


def test_the_llama_example_anywhere(tmp_path):
    model = transformers.LlamaForCausalLM.from_pretrained(save_checkpoint(tmp_path))
    expected = model.generate(torch.tensor([[5, 9, 3]]), max_length=16, do_sample=False)[0, 3:].tolist()
    options = ["--model", str(tmp_path), "--device", TARGET, "--cache", "16"]
    assert llama.main(["w5 w9 w3", *options]) == expected and len(set(expected)) > 3
