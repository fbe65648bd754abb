"""The benchmark must catch a wrong result, and report what it measured."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

torch = pytest.importorskip("torch")

from benchmarks import measure, packages, publish, training  # noqa: E402
from benchmarks.extra import extras  # noqa: E402
from benchmarks.operators import operators  # noqa: E402
from benchmarks.tropical import Product  # noqa: E402


@pytest.mark.parametrize("operator", operators("tiny", seed=1), ids=lambda operator: operator.name)
def test_the_check_passes_eager_and_fails_a_spoiled_result(operator):
    inputs = operator.draw("cpu")
    result = operator.torch_fn(*inputs).contiguous()
    assert measure.error_share(operator, inputs, result) <= 1
    result.view(-1)[-1] += 1
    assert measure.error_share(operator, inputs, result) > 1


@pytest.mark.filterwarnings("ignore:flex_attention called without")
@pytest.mark.parametrize("extra", extras("tiny"), ids=lambda extra: extra.name)
def test_an_extra_operator_agrees_with_its_peer_and_has_its_own_table(extra):
    with torch.compiler.set_stance("force_eager"):
        inputs = extra.draw("cpu")
        exact = extra.torch_fn(*inputs)
        for call in extra.prepare(*inputs):  # a wrong reference would excuse any result
            assert measure.error_beside(exact.bfloat16(), exact, call()) <= 1
        row = measure.measure_extra(extra, "cpu", trials=0)
    text = publish.tables({"device": "cpu", "machine": "", "operators": [], "extra": [row]})
    assert extra.name in text and "WRONG" not in text and "mean" not in text
    assert ("arena" in text) == extra.reports_memory


@pytest.mark.parametrize("name", ["layernorm", "cross_entropy", training.ATTENTION])
def test_gradients_are_checked_in_chunks_and_timed(name, monkeypatch):
    monkeypatch.setattr(training, "_CHUNK_ELEMENTS", 40)
    (operator,) = [operator for operator in operators("tiny") if operator.name == name]
    inputs = [x.double().requires_grad_() if x.is_floating_point() else x for x in operator.draw("cpu")]
    seed = operator.torch_fn(*inputs).detach().cos()
    whole = training.step(operator.torch_fn, inputs, seed)
    torch.testing.assert_close(training.exact_step(operator, inputs, seed), whole)
    with torch.compiler.set_stance("force_eager"):
        text = training.table([training.measure_training(operator, "cpu", trials=0)])
    assert name in text and "WRONG" not in text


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


def test_the_tropical_benchmark_checks_every_side():
    product = Product("minplus", torch.int32, (3, 4, 5), argmax=True)
    a, b = product.draw("cpu")
    values, winners = product.expected(a, b)
    with pytest.raises(SystemExit, match="wrong result from peer"):
        product.times([a, b], {"peer": lambda: (values, winners + 1)}, trials=0)


def test_the_packages_benchmark_reports_both_sides():
    (row,) = packages.main(["sigmoid", "--size", "tiny", "--parts", "speed"])["speed"]
    assert row["speed"] == pytest.approx(row["python, us"] / row["package, us"], rel=0.1)


def test_the_sequence_workloads_check_their_results(capsys, monkeypatch):
    from benchmarks import sequences

    monkeypatch.setattr(sequences, "median_times", lambda calls, _: dict.fromkeys(calls, 1.0))
    sequences.main(["--tiny"])
    assert capsys.readouterr().out.count("1.00x") == len(list(sequences.workloads("cpu", is_tiny=True)))
    job = sequences.top(2, 3, 9, "cpu")
    with pytest.raises(SystemExit, match="wrong result"):
        sequences.check("top", job, job.expected.flip(1))
