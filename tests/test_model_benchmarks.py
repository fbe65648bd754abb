"""The benchmark of models must catch a wrong result, and report what it measured."""

import json

import pytest

torch = pytest.importorskip("torch")
pytest.importorskip("transformers")

from benchmarks import models, publish, workloads  # noqa: E402
from benchmarks.sides import Side  # noqa: E402


@pytest.mark.parametrize("model", models.MODELS)
def test_the_check_passes_eager_and_fails_a_spoiled_result(model):
    side = Side("eager", model, "tiny", "cpu")
    side.settle()
    assert side.error() <= 1
    side.workload.compile(lambda function: lambda *inputs: function(*inputs) * 1.001)
    assert side.error() > 1


def test_the_check_fails_a_spoiled_gradient():
    side = Side("eager", "mlp_train", "tiny", "cpu")
    side.workload.model[0].bias.register_hook(lambda gradient: gradient * 1.05)
    assert side.error() > 1


@pytest.mark.parametrize(
    ("name", "device"),
    [("step", "cpu"), *(pytest.param(name, "cuda", marks=pytest.mark.gpu) for name in ("step", "graphed"))],
)
def test_a_whole_step_passes_the_check(name, device):
    side = Side(name, "mlp_train", "tiny", device)
    side.first_call()
    side.settle()
    assert side.error() <= 1


def test_the_check_fails_a_spoiled_update():
    side = Side("eager", "mlp_train", "tiny", "cpu")
    side.workload.optimizer.param_groups[0]["lr"] *= 1.05
    assert side.error() > 1


def test_decoding_goes_round_the_cache():
    decoding = workloads.workload("llama_decode", "tiny", "cpu")
    logits = [decoding.step() for _ in range(65)]
    assert torch.equal(logits[64], logits[0]) and not torch.equal(logits[63], logits[0])


def test_peak_memory_counts_what_is_held_and_what_passes():
    side = Side("eager", "gpt2_prefill", "tiny", "cpu")
    held = torch.empty(250_000)
    side.workload.compile(lambda _: lambda _: [held.clone().sum() for _ in range(3)])
    assert side.peak_bytes() == pytest.approx(2e6, rel=0.01)


def test_saved_runs_are_merged_and_published(tmp_path, monkeypatch):
    rows = [
        {"step": {"eager": 0.006, "compile": 0.003, "ricci": 0.002}},
        {"cold": {"compile": 8, "ricci": 2}},
    ]
    paths = [tmp_path / f"{number}.json" for number in range(2)]
    for path, row in zip(paths, rows):
        path.write_text(json.dumps({"device": "cpu", "size": "cpu", "machine": "", "models": {"m": row}}))
    (page := tmp_path / "models.md").write_text("<!-- cpu -->\nstale\n<!-- /cpu -->\n")
    monkeypatch.setattr(publish, "DOCS", tmp_path)
    models.main(["--load", *map(str, paths), "--publish"])
    assert "| m | 6 | 3 | 2 | 1.50x |" in page.read_text() and "| m | 8 | 2 | 0.25x |" in page.read_text()
    assert "stale" not in page.read_text()
