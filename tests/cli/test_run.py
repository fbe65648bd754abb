import json

import numpy as np
import pytest

from ricci.runtime import calls
from tests.support.toolchains import require_target

ROW_SUM = "y[N] +=! x[N, C]"
MATRIX = "x=float32[6, 40]"


def given(*inputs):
    return [word for text in inputs for word in ("-i", text)]


def test_prints_time_rates_and_error(cli):
    outcome = cli("run", ROW_SUM, "-i", MATRIX, "--check")
    assert (outcome.status, outcome.err) == (0, "")
    for part in ("x=float32[6, 40]", "y=float32[6]", "median of", "GB/s", "GFLOP/s", "ok: y, error"):
        assert part in outcome.out
    assert "copies" not in outcome.out


def test_rates_follow_from_the_time(cli):
    report = cli.json("run", ROW_SUM, "-i", MATRIX, "--repeats", "7")
    assert (report["calls"], report["check"]) == (7, None)
    assert report["gb_per_second"] == pytest.approx(984 / report["seconds"] / 1e9)
    assert report["gflop_per_second"] == pytest.approx(240 / report["seconds"] / 1e9)


@pytest.mark.parametrize(
    ("program", "inputs", "operations", "moved"),
    [
        ("c[M, N] +=! a[M, K] * b[K, N]", ["a=float32[3, 5]", "b=float32[5, 7]"], 210, 4 * (15 + 35 + 21)),
        ("y[N, C] = x[N, C] * exp(s[N])", ["x=float16[3, 5]", "s=float16[3]"], 15 + 3, 2 * (15 + 3 + 15)),
        ("unused[N] = exp(z[N]); y[N] = -x[N]", ["x=float32[9]", "z=float32[9]"], 9, 72),
        ("y[N] = x[2 * N + 1] where N in 4", ["x=float32[100]"], 0, 32),
        ("y[N] = t[i[N]]", ["t=float32[1000]", "i=int64[5]"], 0, 20 + 40 + 20),
        ("t[i[N]] +=. v[N]", ["t=float32[1000]", "i=int32[5]", "v=float32[5]"], 5, 4 * 20),
        ("y[N] = x[N] + 1", ["x=float32[0]"], 0, 0),
    ],
)
def test_counts_work(cli, program, inputs, operations, moved):
    report = cli.json("run", program, *given(*inputs), "-t", "reference")
    assert (report["operations"], report["bytes"]) == (operations, moved)


@pytest.mark.parametrize(
    "dtype", ["bool", "uint8", "int64", "float8_e4m3fn", "float16", "bfloat16", "float64"]
)
def test_generates_and_checks_each_type(cli, dtype):
    assert cli.json("run", ROW_SUM, "-i", f"x={dtype}[6, 40]", "--check")["check"]["passed"]


def test_failed_check_exits_non_zero(cli, monkeypatch):
    interpret = calls.interpret
    monkeypatch.setattr(calls, "interpret", lambda *args: [y + 1 for y in interpret(*args)])
    outcome = cli("run", ROW_SUM, "-i", MATRIX, "--check")
    assert outcome.status == 3
    assert "FAILED" in outcome.out
    assert "6 of 6 differ, first y[0] =" in outcome.out
    outcome = cli("run", ROW_SUM, "-i", MATRIX, "--check", "--json")
    assert (outcome.status, json.loads(outcome.out)["check"]["passed"]) == (3, False)
    assert cli.json("run", ROW_SUM, "-i", MATRIX, "--tolerance", "10")["check"]["passed"]


def test_check_mentions_nan(cli):
    assert "NaN or infinite" in cli("run", "y[N] = log(x[N])", "-i", "x=float32[40]", "--check").out


@pytest.mark.parametrize(
    ("program", "inputs"),
    [
        ("y[N] = t[i[N]]", ["t=float32[3]", "i=int64[200]"]),
        ("y[N] = t[i[N]]", ["t=float32[1000]", "i=int8[200]"]),
        ("y[N] = t[i[N]] + u[i[N]]", ["t=float32[50]", "u=float32[2]", "i=int32[200]"]),
        ("y[N] = t[i[j[N]]]", ["t=float32[3]", "i=int32[50]", "j=int32[200]"]),
        ("j[N] = i[N] + 1; y[N] = t[j[N]]", ["t=float32[5]", "i=int32[200]"]),
        ("y[N] = t[2 * i[N] - 1]", ["t=float32[20]", "i=int32[200]"]),
        ("y[N] +=! t[i[N] + K] where K in 4", ["t=float32[20]", "i=int32[200]"]),
        ("y[N] = t[floor(u[N])]", ["t=float32[20]", "u=float32[200]"]),
        ("y[N] = t[k, N]", ["t=float32[2, 9]", "k=int32"]),
        ("y[N] = a[N] // b[N] + a[N] % b[N]", ["a=int32[200]", "b=int32[200]"]),
        ("y[N] = a[N] // (b[N] - 1)", ["a=int32[200]", "b=int32[200]"]),
        ("y[N] = t[i[N]] // i[N]", ["t=int32[4]", "i=int32[200]"]),
        ("h[B] = 0 where B in 4; h[i[N]] +=. 1", ["i=int32[200]"]),
        ("t[i[N]] =. v[N]", ["t=float32[200]", "i=int32[200]", "v=float32[200]"]),
        ("s[T] = t[s[T - 1].outside(0), i[T]]", ["t=int32[5, 3]", "i=int32[40]"]),
    ],
)
def test_generated_indices_and_divisors_are_valid(cli, program, inputs):
    assert cli.json("run", program, *given(*inputs), "--check")["check"]["passed"]


def test_generated_indices_span_the_dimension(cli):
    np.save("t.npy", np.arange(50, dtype=np.int32))
    cli.json("run", "y[N] = t[i[N]]", *given("t=t.npy", "i=int32[2000]"), "-o", "y.npy")
    assert set(np.load("y.npy")) == set(range(50))


def test_generated_indices_of_an_assignment_are_distinct(cli):
    np.save("t.npy", np.zeros((3, 50), np.int32))
    cli.json("run", "t[B, i[B, N]] =. 1", *given("t=t.npy", "i=int32[3, 50]"), "-o", "y.npy")
    assert np.load("y.npy").all()


def test_says_when_it_finds_no_valid_values(cli):
    message = cli.error("run", "y[N] = t[i[N] + 99]", *given("t=float32[5]", "i=int32[9]"))
    assert "No values generated for `i`" in message


def test_index_from_a_file_is_not_repaired(cli):
    np.save("i.npy", np.array([0, 5]))
    assert "outside dimension 0 of `t`" in cli.error(
        "run", "y[N] = t[i[N]]", *given("t=float32[5]", "i=i.npy")
    )


@pytest.mark.parametrize("name", ["cpu", "opencl", "reference"])
def test_in_place_op_is_applied_once(cli, name):
    np.save("t.npy", np.arange(5, dtype=np.int32))
    target = name if name == "reference" else require_target(name)
    program = "t[N] +=. 10; y[] +=! t[N]"
    report = cli.json("run", program, "-i", "t=t.npy", "--check", "-o", "y.npy", "-t", target)
    assert [result["name"] for result in report["check"]["results"]] == ["y", "t"]
    assert report["includes_copies"] == (name == "opencl")
    assert np.load("y.npy") == 60
    cli.json("run", "t[N] +=. 10", "-i", "t=t.npy", "-o", "t.npy", "-t", target)
    assert np.load("t.npy").tolist() == [10, 11, 12, 13, 14]


def test_timing_restores_written_inputs(cli):
    np.save("i.npy", np.zeros(3, np.int32))
    report = cli.json("run", "i[N] +=. 1; y[N] = t[i[N]]", *given("i=i.npy", "t=float32[2]"), "--check")
    assert report["check"]["passed"]


def test_says_that_the_time_includes_copies(cli):
    assert "including copies" in cli("run", ROW_SUM, "-i", MATRIX, "-t", require_target("opencl")).out


def test_scalars_constants_and_sizes(cli):
    program = "y[N] = N * g + k + eps where N in n"
    cli.json("run", program, *given("n=3", "k=int64:-2", "eps=5e-1"), "-c", "g=4", "-o", "y.npy")
    assert np.load("y.npy").tolist() == [-1.5, 2.5, 6.5]


@pytest.mark.parametrize(
    ("inputs", "shape"),
    [
        (["x=float32[N:5, 8]"], [5]),
        (["x=float32[N, 8]", "N=7"], [7]),
        (["N=7", "x=float32[N:64, 8]"], [7]),
        (["x=float32[N, 8]", "N=0"], [0]),
    ],
)
def test_named_sizes(cli, inputs, shape):
    assert cli.json("run", ROW_SUM, *given(*inputs), "--check")["outputs"] == [f"y=float32{shape}"]


def test_seed_decides_the_inputs(cli):
    for path, seed in [("a.npy", "1"), ("b.npy", "1"), ("c.npy", "2")]:
        cli.json("run", ROW_SUM, "-i", MATRIX, "--seed", seed, "-o", path)
    assert np.array_equal(np.load("a.npy"), np.load("b.npy"))
    assert not np.array_equal(np.load("a.npy"), np.load("c.npy"))


def test_target_comes_from_the_option_then_the_environment(cli, monkeypatch):
    monkeypatch.setenv("RICCI_TARGET", "reference")
    assert cli.json("run", ROW_SUM, "-i", MATRIX)["target"] == "reference"
    assert cli.json("run", ROW_SUM, "-i", MATRIX, "-t", "cpu")["target"].startswith("cpu:")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "-i NAME=file.npy"),
        (given("x"), "not a name and a value"),
        (given("x="), "not a name and a value"),
        (given("x=flot32[3, 4]"), "Did you mean `float32`?"),
        (given("x=float32(3, 4)"), "not an input declaration"),
        (given("x=float32[3]"), "has rank 1"),
        (given("x=3"), "nothing defines the tensor `x`"),
        (given("x=[/x].npy"), "`[/x].npy`"),
        (given("x=float32[N, 4]"), "-i N=1024"),
        (given("x=float32[N, 4]", "N=2.5"), "whole number"),
        (given("x=float32[N, 4]", "N=-1"), "whole number"),
        (given("x=float32[1000000000, 1000000000]"), "allocate"),
        (given("x=float32[1000000000000, 1000000000000]"), "too large"),
        (given(MATRIX, MATRIX), "given twice"),
        (given(MATRIX, "eps=1"), "no input or size `eps`"),
        (["-i", MATRIX, "-c", "g=four"], "takes a number"),
        (["-i", MATRIX, "--outputs", "z"], "no statement gives the output `z`"),
        (["-i", MATRIX, "-t", "gpu"], "not a target"),
        (["-i", MATRIX, "-t", "hip:navi"], "not an AMD architecture"),
    ],
)
def test_bad_input_names_its_cause(cli, arguments, message):
    assert message in cli.error("run", ROW_SUM, *arguments)


def test_missing_scalar(cli):
    assert "-i eps=NUMBER" in cli.error("run", "y[N] = x[N] + eps", "-i", "x=float32[3]")


def test_error_keeps_its_line_and_caret(cli, monkeypatch):
    monkeypatch.setenv("COLUMNS", "20")
    program = "y[N] = x[n] + x[N] + x[N] + x[N] + x[/x]"
    lines = cli.error("run", program, "-i", "x=float32[3]").splitlines()
    assert lines[1] == f"  line 1: {program}"
    assert lines[1][lines[2].index("^")] == "/"


def test_warning_is_printed_once_and_plainly(cli):
    outcome = cli("run", "y[N] = x[N] / 2", "-i", "x=int32[3]", "--check", "--json")
    assert json.loads(outcome.out)["check"]["passed"]
    assert outcome.err.startswith("warning: `/` between two integers")
    assert outcome.err.count("warning") == 1
    assert ".py" not in outcome.err
