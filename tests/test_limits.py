"""Each limit of docs/limits.md that guards a reader: past it comes an error, and not a wait."""

import json
import zipfile
from pathlib import Path

import numpy as np
import pytest

import ricci
from ricci.aot import archive
from ricci.cli import program_file
from ricci.cli.buffer_table import BufferTable
from ricci.cutlass import config
from ricci.errors import LimitError, NotationError, PackageError
from ricci.ir import prover

X = ["x=float32[n]"]


@pytest.mark.parametrize(
    "text, message",
    [
        (lambda: "y[N] = x[N]" + " " * 1_000_000, "limit is 1,000,000"),
        (lambda: "x[N] +=. 1\n" * 10_001, "10,000 statements\n  line 10001"),
        (lambda: ";" + "x[N] +=. 1;\n;" * 30_000, "10,000 statements"),
        (lambda: "y[N] = x[N]" + " < x[N]" * 4_000, "20,009 characters; the limit is 20,000"),
        (lambda: "y[N] = " + "(" * 300 + "x[N]" + ")" * 300, "nests more than 150"),
        (lambda: "y[N] = 1 where N in " + "(" * 40 + "n + 2" + ") ** 4" * 40, r"limit of 2\*\*62"),
        (lambda: "y[N] = 1 where N in " + "(" * 40 + "n" + ") ** 4" * 40, "too many sizes"),
        (lambda: "y[] +=! 1 where " + ", ".join(f"A{k} in 2" for k in range(25)), "24 axes"),
        (lambda: "y[N] = 1 where N in 2**40 + 1", r"2\*\*40"),
    ],
)
def test_a_program(text, message):
    with pytest.raises(LimitError, match=message):
        ricci.op(text(), X)


@pytest.mark.parametrize(
    "last, inputs, message",
    [
        ("y[N] = x[N]" + " + 1" * 151, X, "nests more than 150"),
        ("y[N] = x[" + "0, " * 24 + "N]", X, "rank is 25, above the limit of 24"),
        ("y[N] = x[N]", [f"x=float32[{2**40 + 1}]"], r"2\*\*40"),
        ("y[N] = 1 where N in 2**41", X, r"extent of `N` is above the limit of 2\*\*40"),
        ("y[N] = 1 where N in 3_000_000 * 1_000_000", X, r"2\*\*40"),
        ("y[N] = 1 where N in m:2000000000000", X, r"2\*\*40"),
    ],
)
def test_a_refusal_does_not_wait_for_the_statements_before(last, inputs, message):
    with pytest.raises(LimitError, match=message):
        ricci.op("t[N] = x[N] +;" + last, inputs)


@pytest.mark.parametrize("term", ["x[N]", "x[N] * -x[N]", "1e-5 * x[N]", "max(x[N], 1, 2) ** 2"])
def test_the_deepest_statement_is_parsed_first(term):
    def statement(name, terms):
        return f"{name}[N] = " + " + ".join([term] * terms) + "\n"

    text = statement("a", 140) + statement("b", 155) + statement("c", 160)
    with pytest.raises(LimitError, match="deep\n  line 3"):
        ricci.op(text, X)


def test_other_faults_come_in_the_order_of_the_text():
    with pytest.raises(NotationError, match="line 1"):
        ricci.op("a[N] = x[N] +\nb[N] = x[N]" + " + 1" * 100 + " +", X)


def test_extents_at_the_limit_are_not_refused():
    made = ricci.op("y[] +=! x[N] where N in 2**41 - 2**41 + 3, M in 1 << 1", X, target="reference")
    assert made(np.arange(5, dtype=np.float32)) == 6
    assert ricci.op("y[N] = x[0] where N in 2**40", X).source()


@pytest.mark.parametrize("extent", ["S - S // 7", "max(S - 1, 0)"])
def test_a_chain_of_extents(extent):
    def chain(length):
        step = "v{1}[N] = v{0}[N].outside(0.0) where N in " + extent.replace("S", "v{0}.size(0)")
        text = ";".join(step.format(k, k + 1) for k in range(length))
        return ricci.op(text, ["v0=float32[n]"], target="reference")

    size = 5000
    for _ in range(32):
        size = eval(extent, {"S": size})
    assert chain(32)(np.ones(5000, np.float32)).shape == (size,)
    with pytest.raises(LimitError, match="`N` nests over 32 quotients"):
        chain(1000)


def test_extents_side_by_side_are_no_chain():
    quotients = " + ".join(f"n // {k}" for k in range(2, 50))
    made = ricci.op(f"y[N] = x[0] where N in {quotients}", ["x=float32[n]"], target="reference")
    assert made(np.ones(100, np.float32)).shape == (eval(quotients, {"n": 100}),)


def test_sizes_stay_compiled_in_where_variable_ones_would_pass_a_limit():
    step = "v{1}[N] = v{0}[N + 1] where N in max(v{0}.size(0) - 1, 0)"
    made = ricci.op(";".join(step.format(k, k + 1) for k in range(40)), target="reference")
    for size in (50, 60, 70, 50):
        assert made(np.arange(size)).tolist() == list(range(40, size))


def test_comments_and_spaces_do_not_lengthen_a_statement():
    made = ricci.op("y[N] = x[N] #" + "x" * 30_000 + "\n" + " " * 30_000 + "+ 1", target="reference")
    assert made(np.zeros(1, np.float32)) == 1


@pytest.mark.parametrize("name", ["reference", "cpu"])
@pytest.mark.parametrize("statement", ["y[] +=! 1.0", "y[] = 0.0; y[] +=. 1.0"])
def test_more_points_than_a_kernel_can_count(statement, name):
    made = ricci.op(f"{statement} where A in n, B in n", target=name)
    with pytest.raises(LimitError, match=r"`y` runs over 18,446,744,073,709,551,616 points"):
        made(2**32)


def test_the_file_of_a_program(tmp_path):
    with (tmp_path / "p").open("wb") as file:
        file.truncate(1 << 40)
    with pytest.raises(LimitError, match="16 MiB"):
        program_file.read_program(str(tmp_path / "p"))


@pytest.mark.parametrize("filling, message", [(b"\n", "2,000,000 lines"), (b",", "1,000,000 characters")])
def test_a_table(tmp_path, filling, message):
    (tmp_path / "t.csv").write_bytes(b"id,lower,upper,size" + filling * 2_000_001)
    with pytest.raises(LimitError, match=message):
        BufferTable(str(tmp_path / "t.csv"))


@pytest.mark.parametrize(
    "piece, count, message",
    [("#", 1_000_001, "limit is 1,000,000"), ("a.", 30_000, "100 levels")],
)
def test_a_configuration(piece, count, message):
    with pytest.raises(LimitError, match=message):
        config.parse(piece * count, "c.toml")


def test_a_manifest(tmp_path, monkeypatch):
    monkeypatch.setattr(archive, "_LARGEST_MANIFEST", 1 << 20)
    with zipfile.ZipFile(tmp_path / "p.ricci", "w", zipfile.ZIP_DEFLATED) as file:
        file.writestr(archive.MANIFEST, json.dumps({"format": 1, "name": "x" * (1 << 20)}))
    with pytest.raises(PackageError, match="limit of 1 MiB"):
        ricci.load(tmp_path / "p.ricci")


def test_the_readers_of_a_running_total_do_not_each_add_it_up():
    steps = (f"s{k}[N] +=! t{k}[N, C]; t{k + 1}[N, C] = t{k}[N, C] - s{k}[N]" for k in range(50))
    report = ricci.op(";".join(steps), ["t0=float32[2, 2]"], target="cpu").explain()
    assert "t1" not in report.kernels[-1].statements


def test_proofs_do_not_grow_with_the_conditions_on_sizes(monkeypatch):
    tried, is_negative = [], prover._is_negative
    monkeypatch.setattr(
        prover, "_is_negative", lambda *args: tried.append(len(args[1])) or is_negative(*args)
    )
    steps = (f"v{k + 1}[N] = v{k}[N] + v{k}[N + 1] where N in v{k}.size(0) - 1" for k in range(100))
    made = ricci.op(";".join(steps), ["v0=float64[n]"], target="reference")
    assert made(np.ones(101)) == 2.0**100
    assert 0 < max(tried) < 4


def test_the_page_has_a_figure_for_each_shape_of_the_benchmark():
    from benchmarks.compile_time import SHAPES, op_of

    page = (Path(__file__).parents[1] / "docs" / "limits.md").read_text()
    for shape in SHAPES:
        assert f"| {shape} |" in page
        assert op_of(shape, 8, "reference").source()
