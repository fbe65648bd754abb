"""Packaged modules and exported programs against eager PyTorch."""

import copy
from dataclasses import replace

import pytest
import torch
from safetensors.torch import load_file, save_file
from torch import nn
from torch._dynamo import mark_dynamic
from torch.export import Dim, export
from torch.testing import assert_close

import ricci
from ricci.aot.architectures import targets_named
from ricci.errors import ArgumentError, ArgumentTypeError, RangeError, UnsupportedError
from ricci.pytorch.packaging import contents_of
from ricci.tuning import records, store
from tests.pytorch.backend.compiled import DEVICES
from tests.support.effort import thorough
from tests.support.packages import HERE, loaded


class Calling(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


def varying(x, *dimensions):
    mark_dynamic(x, dimensions)
    return x


class Nested(nn.Module):
    def forward(self, pair, weight, *, shift=0.0):
        a, b = pair
        scores = a @ b.T * a.shape[0] ** -0.5 + shift
        return {"scores": scores, "more": [a, a.T, None, a.view(2, -1) + a.new_tensor([[1.0], [2.0]])]}


@pytest.mark.parametrize("device", DEVICES)
def test_an_exported_program_keeps_its_variable_sizes_and_its_nesting(tmp_path, device):
    def arguments(rows, columns):
        return (torch.randn(rows, 5, device=device), torch.randn(columns, 5, device=device)), None

    sizes = {"pair": ({0: 2 * Dim("half", max=50)}, {0: Dim("columns")}), "weight": None, "shift": None}
    program = export(Nested(), arguments(4, 6), {"shift": 2.0}, dynamic_shapes=sizes)
    packaged = loaded(program, tmp_path, device=device)
    for rows, columns in ((4, 6), (6, 1), (100, 1), (34, 300)):
        given = arguments(rows, columns)
        assert_close(packaged(*given, shift=2.0), Nested()(*given, shift=2.0))
    for rows in (5, 102):
        with pytest.raises(ArgumentError, match="pair"):
            packaged(*arguments(rows, 6))
    (a, b), _ = arguments(4, 1)  # a size of 1 is allowed, and so is not blamed
    for wrong, words in ((b[:, :4], r"dimension 1 of `pair\.1` is 4, but must be 5"), (b[:0], "> 0")):
        with pytest.raises(ArgumentError, match=words):
            packaged((a, wrong), None)
    with pytest.raises(ArgumentError, match=r"`shift` is 3\.0, but was compiled in as 2\.0"):
        packaged(*given, shift=3.0)
    with pytest.raises(ArgumentTypeError, match="`pair` must be a tuple of 2"):
        packaged(given[0][0])


def test_what_tracing_assumed_of_a_size_is_checked(tmp_path):
    model = Calling(lambda x: x + 1 if x.shape[0] == 1 else x * 2 if x.shape[0] % 3 else -x)
    packaged = loaded(model, tmp_path, [varying(torch.ones(4), 0)])
    for size in (1, 2, 4, 1000):
        assert_close(packaged(x := torch.randn(size)), model(x))
    with pytest.raises(ArgumentError, match=r"traced for sizes with .*inputs0\.size\(0\), 3"):
        packaged(torch.ones(6))
    with pytest.raises(ArgumentError, match=r"should vary, but the model works only where it is 4"):
        loaded(nn.Linear(4, 2), tmp_path, [varying(torch.ones(3, 4), 1)])


def test_a_size_of_one_is_left_out_if_the_model_fails_there(tmp_path):
    packaged = loaded(Calling(lambda x: x * (1 / (x.shape[0] - 1))), tmp_path, [varying(torch.ones(4), 0)])
    assert_close(packaged(torch.ones(3)), torch.full([3], 0.5))
    with pytest.raises(ArgumentError, match=r"needs inputs0\.size\(0\) >= 2"):
        packaged(torch.ones(1))


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.head = nn.Embedding(7, 4), nn.Linear(4, 7, bias=False)
        self.head.weight = self.embedding.weight
        self.register_buffer("positions", torch.arange(3.0)[:, None].expand(3, 4), persistent=False)

    def forward(self, tokens):
        return self.head(self.embedding(tokens) + self.positions)


def test_weights_are_a_state_dict_that_can_be_swapped(tmp_path):
    model, other, tokens = Tied(), Tied(), torch.tensor([6, 0, 2])
    packaged = loaded(model, tmp_path, {"tokens": tokens})
    assert_close(packaged(tokens=tokens), model(tokens))
    with pytest.raises(RangeError):
        packaged(tokens + 1)
    assert_close(torch.from_numpy(packaged.read("head.weight")), model.head.weight)
    packaged.save(tmp_path / "saved.safetensors")
    assert_close(load_file(tmp_path / "saved.safetensors"), dict(model.state_dict()))
    save_file({"head.weight": other.head.weight}, tmp_path / "other.safetensors")
    assert_close(
        ricci.load(tmp_path / "m.ricci", weights=tmp_path / "other.safetensors")(tokens), other(tokens)
    )
    save_file({"head.weight": torch.ones(7, 5)}, tmp_path / "other.safetensors")
    with pytest.raises(ricci.Error, match="weight"):
        ricci.load(tmp_path / "m.ricci", weights=tmp_path / "other.safetensors")


class Counting(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(3))

    def forward(self, x):
        before = self.total.clone()
        self.total += x
        x.mul_(2)
        return before, self.total


def test_a_model_may_change_its_buffers_and_its_inputs(tmp_path):
    model, x = Counting(), torch.arange(3.0)
    packaged, twin = loaded(model, tmp_path, x), x.clone()
    for _ in range(3):
        assert_close(packaged(x), model(twin))
        assert_close(x, twin)
    assert_close(ricci.load(tmp_path / "m.ricci")(x)[0], torch.zeros(3))


def test_dropout_draws_anew_in_each_call_and_a_seed_repeats_it(tmp_path):
    packaged, x = loaded(nn.Dropout(0.25), tmp_path, torch.ones(4000)), torch.ones(4000)
    seed, first, second = packaged.read("random.seed"), packaged(x), packaged(x)
    assert (
        abs((first == 0).float().mean() - 0.25) < 0.04
        and abs((first != second).float().mean() - 0.375) < 0.04
    )
    packaged.write("random.seed", seed)
    assert_close(packaged(x), first)


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda x: x.sort().values + torch.linalg.inv(x), r"aten\.sort.*aten\.linalg_inv_ex"),
        (lambda x: x.nonzero(), r"aten\.nonzero"),
        (lambda x: torch.fft.rfft(x).abs(), "fft"),
        (lambda x: x if x.sum() > 0 else -x, "Python value"),
        (lambda x: torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,)), "cond"),
        (lambda x: object(), "`output` is a object"),
        (lambda x: 3, "returns no tensor"),
    ],
)
def test_what_cannot_be_generated_is_named_and_nothing_is_written(tmp_path, function, words):
    with pytest.raises(UnsupportedError, match=words):
        loaded(Calling(function), tmp_path, torch.ones(4, 4))
    assert not list(tmp_path.iterdir())


def test_the_profilers_labels_are_left_out(tmp_path):
    model, x = Calling(torch.profiler.record_function("a label")(torch.neg)), torch.randn(3)
    assert_close(loaded(model, tmp_path, x)(x), -x)


def test_a_programs_examples_go_by_their_names():
    class Sums(nn.Module):
        def forward(self, a, *, b):
            return a.sum() + b.sum()

    sizes = {"a": {0: Dim("a", min=3)}, "b": {0: Dim("b", min=3)}}
    program = export(Sums(), (torch.ones(4),), {"b": torch.ones(5, 2)}, dynamic_shapes=sizes)
    examples = {"b": torch.ones(9, 2), "a": torch.ones(7)}
    (routine,) = contents_of(program, targets_named([HERE]), examples).routines
    assert [(x.name, len(x.shape)) for x in routine.arguments[:2]] == [("a", 1), ("b", 2)]


def test_a_programs_nested_examples_go_by_their_keys():
    program = export(Calling(lambda d: d["a"].sum() + d["b"]), ({"a": torch.ones(2), "b": torch.ones(3, 1)},))
    examples = ({"b": torch.ones(3, 1), "a": torch.ones(2)},)
    (routine,) = contents_of(program, targets_named([HERE]), examples).routines
    assert [(x.name[-1], len(x.shape)) for x in routine.arguments[:2]] == [("a", 1), ("b", 2)]


def test_examples_by_name_leave_the_arguments_in_their_places(tmp_path):
    class Shifted(nn.Module):
        def forward(self, a, b, mask=None, axes=(0,), shift=None, last=None):
            return a - b + 2 * shift

    a, b, shift = torch.randn(3, 4)
    packaged = loaded(Shifted(), tmp_path, {"shift": shift, "b": b, "a": a})
    assert_close(packaged(a, b, shift=shift), a - b + 2 * shift)
    assert_close(packaged(a, b, None, shift=shift), a - b + 2 * shift)
    with pytest.raises(ArgumentError, match="compiled in as None"):
        packaged(a, b, shift, shift=shift)
    with pytest.raises(ArgumentTypeError, match="`shift` is missing"):
        packaged(a, b, shift)


def test_wrong_examples_are_named(tmp_path):
    with pytest.raises(ArgumentError, match="cannot trace"):
        loaded(nn.Linear(4, 2), tmp_path, torch.ones(3, 5).numpy())
    with pytest.raises(ArgumentTypeError, match="do not suit"):
        loaded(nn.Linear(4, 2), tmp_path, {"x": torch.ones(3, 4)})


@thorough
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_language_model_for_any_length(tmp_path, device, dtype):
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 64, "intermediate_size": 96, "num_attention_heads": 4, "num_key_value_heads": 2}
    config = transformers.LlamaConfig(vocab_size=50, num_hidden_layers=1, use_cache=False, **sizes)
    model = transformers.LlamaForCausalLM(config).eval().to(dtype)
    packaged = loaded(model, tmp_path, [varying(torch.randint(50, (2, 9)), 1)], device)
    exact, tolerance = copy.deepcopy(model).double(), 1e-4 if dtype is torch.float32 else 2e-2
    for length in (1, 9, 70):
        tokens = torch.randint(50, (2, length))
        logits = packaged(tokens.to(device))["logits"].cpu().double()
        assert_close(logits, exact(tokens).logits, atol=tolerance, rtol=0)


@thorough
def test_a_recurrent_layer_and_an_op_inside_a_model(tmp_path):
    model, x = nn.LSTM(4, 6).eval(), torch.randn(3, 2, 4)
    for thing in (model, export(model, (x,))):
        assert_close(loaded(thing, tmp_path, x)(x), model(x))
    nearest = ricci.op("d[M] min=! abs(a[M] - b[N])")
    packaged, a = loaded(Calling(lambda a: nearest(a, a.cos()) + 1), tmp_path, torch.ones(5)), torch.randn(5)
    assert_close(packaged(a), (a[:, None] - a.cos()).abs().amin(1) + 1)


def test_on_hopper_sizes_near_the_examples_keep_their_tensor_maps():
    example = varying(torch.ones(512, 256, dtype=torch.bfloat16), 0)
    contents = contents_of(nn.Linear(256, 256).bfloat16(), targets_named(["cuda:sm_90a"]), example)
    found = [
        (r.arguments[0].shape[0].high, len(r.steps[0].executable.launches[0].views))
        for r in contents.routines
    ]
    assert found == [(1, 0), (256 * 512, 3), (2**40, 1)]


def test_a_record_for_the_compiled_model_serves_its_package(tmp_path, monkeypatch):
    monkeypatch.setenv("RICCI_HOME", str(tmp_path))
    model, x, asked = nn.Softmax(1), torch.ones(300, 700), []
    with monkeypatch.context() as patched:
        patched.setattr(records, "recorded", lambda *question: asked.append(question))
        ricci.explain(model, x)
    ((schedule, target),) = asked
    task = next(task for task in schedule.every_choice()["task"] if task != schedule.default().task)
    store.merge([records.record_of(schedule, target, replace(schedule.default(), task=task), 1.0, 2.0)])
    (routine,) = contents_of(model, targets_named([HERE]), x).routines
    assert f"task={task}," in routine.steps[0].executable.launches[0].provenance.parameters
