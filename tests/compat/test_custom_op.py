import copy

import pytest

import ricci

torch = pytest.importorskip("torch")

from ricci.compat.antares import CustomOp  # noqa: E402
from ricci.tuning import store  # noqa: E402


def draw(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))


def test_outputs_are_sorted_and_truth_is_int8(device):
    x, w = draw(4, 6), draw(6, 3)
    layer = CustomOp(
        ir="""
            z[N, M] += x[N, K] * w[K, M];
            positive[N, M] = z[N, M] > 0;
            active[N, M] = z[N, M].call("max", [0.0]);
        """,
        input_orders={"x": x, "w": w},
        extra_outputs=["z", "positive"],
        device=device,
    ).emit()
    assert isinstance(layer, torch.nn.Module) and layer.output_names == ["active", "positive", "z"]
    assert layer.output(1) == ("positive", torch.int8, [4, 3])
    results = layer(x, w.to(device))
    assert {result.device.type for result in results} == {device.type}
    expected = (x @ w).relu(), (x @ w > 0).to(torch.int8), x @ w
    torch.testing.assert_close([result.cpu() for result in results], list(expected))


@pytest.mark.filterwarnings("error::UserWarning")
def test_an_output_stands_for_a_tensor(device):
    thirds = CustomOp("t[N] = N / 3 where N in 8", {}, device=device).emit()
    inputs = {"table": draw(3).half(), "picks": thirds.output(0)}
    gather = CustomOp("y[N] = table[picks[N]]", inputs, device=device).emit()
    assert gather.output() == ("y", torch.float16, [8]) and thirds().device.type == device.type
    assert torch.equal(gather(inputs["table"], thirds()).cpu(), inputs["table"][torch.arange(8) // 3])


def test_a_search_is_repeated_unless_its_cache_may_serve(device, monkeypatch):
    x = draw(64, 300)
    total = CustomOp("y[N] +=! x[N, C]", {"x": x}, device=device)
    assert total.tune(step=0) is total and not store.everything()
    torch.testing.assert_close(total.tune(step=2, use_cache=True, timeout=600).emit()(x).cpu(), x.sum(1))
    assert store.everything()
    searches = []
    monkeypatch.setattr(ricci.Op, "tune", lambda *_, **limits: searches.append(limits))
    total.tune(step=7, use_cache=True).tune(step=8).tune(step=9, timeout=5)
    assert searches == [{"trials": 8, "seconds": None}, {"trials": 9, "seconds": 5}]


def test_a_write_returns_its_tensor():
    counts, picks = torch.zeros(3), torch.tensor([2, 0, 2])
    count = CustomOp("counts[picks[N]] +=. 1", {"picks": picks, "counts": counts}).emit()
    assert count(picks, counts) is counts and counts.tolist() == [1, 0, 2]


def test_it_trains_and_copies_as_a_module():
    x = draw(5).requires_grad_()
    model = copy.deepcopy(torch.nn.Sequential(CustomOp("y[] +=! x[N] ** 2", {"x": x}).emit()))
    model(x).backward()
    torch.testing.assert_close(x.grad, 2 * x.detach())


def test_an_op_without_inputs_gives_any_type():
    ramp = CustomOp("y[N]: bfloat16 = N where N in n:3", {}).emit()
    torch.testing.assert_close(ramp(), torch.arange(3).bfloat16())


@pytest.mark.parametrize(
    "misuse, message",
    [
        (lambda x: CustomOp("y[N] = x[N]", [x]), "maps names to tensors"),
        (lambda x: CustomOp("y[N] = x[N]", {"x": ("x", "float32", [3])}), "`x` takes a tensor, or a tuple"),
        (lambda x: CustomOp("y[N] = x[N]", {"x": x.cfloat()}), "`complex64` is not a type"),
        (lambda x: CustomOp("y[N] = z[N]", {"x": x}), "nothing defines the tensor `z`"),
        (lambda x: CustomOp("y[N] = x[N] * eps", {"x": x}), "nothing defines the scalar `eps`"),
        (lambda x: CustomOp("y[N] = x[N]", {"x": x}, ["w"]), "no statement gives the output `w`"),
        (lambda x: CustomOp("y[N] = x[N]", {"x": x}, device="abacus"), "takes a torch device"),
        (lambda x: CustomOp("y[N] = x[N]", {"x": x}, device="vulkan"), "Get one from `ricci.device`"),
        (lambda x: CustomOp("y[N] = x[N]", {"x": x}).output(1), "no output 1"),
        (lambda x: CustomOp("y[N] = x[N]", {"x": x}).output(0.0), "no output 0.0"),
        (lambda x: CustomOp("y[N] = x[N]", {"x": x}).tune("many"), "`step` takes"),
        (lambda x: CustomOp("y[N] = x[N]", {"x": x})(), r"takes 1 tensors: \(x\)"),
        (lambda x: CustomOp("y[N] = x[N]", {"x": x})(x[:2]), "size of dimension 0 differs"),
    ],
)
def test_misuse_is_named(misuse, message):
    with pytest.raises(ricci.Error, match=message):
        misuse(torch.ones(3))
