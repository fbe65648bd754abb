"""The benchmark must catch a wrong result, and report what it measured."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

torch = pytest.importorskip("torch")

from benchmarks import measure, publish  # noqa: E402
from benchmarks.operators import operators  # noqa: E402


@pytest.mark.parametrize("operator", operators("tiny", seed=1), ids=lambda operator: operator.name)
def test_the_check_passes_eager_and_fails_a_spoiled_result(operator):
    inputs = operator.draw("cpu")
    result = operator.torch_fn(*inputs).contiguous()
    assert measure.error_share(operator, inputs, result) <= 1
    result.view(-1)[-1] += 1
    assert measure.error_share(operator, inputs, result) > 1


def test_a_tuned_op_meets_the_peer_that_tunes():
    row = {"times": {"ricci": 4, "tuned": 2, "eager": 12, "compile": 8, "max-autotune": 6}}
    assert (publish.speedup(row, tuned=False), publish.speedup(row)) == (2, 3)


def test_a_run_is_saved_and_published(tmp_path, monkeypatch):
    options = ["gemv", "--tiny", "--device", "cpu", "--seed", "1", "--tune", "2", "--peers", "eager"]
    command = [sys.executable, "-m", "benchmarks", *options, "--save", tmp_path / "run.json"]
    subprocess.run(command, cwd=Path(__file__).parents[1], check=True)
    page = tmp_path / "performance.md"
    page.write_text("before\n<!-- cpu -->\nold\n<!-- /cpu -->\nafter\n")
    monkeypatch.setattr(publish, "DOCS", tmp_path)
    publish.publish(json.loads((tmp_path / "run.json").read_text()))
    words = page.read_text().split()
    assert (words[0], words[-1]) == ("before", "after") and "gemv" in words and "old" not in words
    assert "gemv" in (tmp_path / "speed-cpu.svg").read_text()
