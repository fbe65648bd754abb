"""`source`, `explain` and RICCI_DEBUG."""

import pytest

import ricci
from ricci import targets
from ricci.errors import ArgumentTypeError, RangeError
from tests.notation.examples import whole

ROW_SUM, DECLARED = "y[N] +=! x[N, C] * k", ["x=float32[N:64, 48]", "k=float32"]


@pytest.mark.parametrize("name", ["reference", "cpu:x86-64-v4", "cpu:aarch64", "cuda:sm_80", "cuda:sm_90a"])
def test_source_and_explain_need_no_device(name, monkeypatch):
    monkeypatch.setattr(targets, "find_device", lambda *args: pytest.fail("a device was opened"))
    made = ricci.op(ROW_SUM, DECLARED, target=name)
    assert made.source() == made.source(whole(64, 48), 1.0)
    report = made.explain()
    assert report.target == name
    assert [output[:10] for output in report.outputs] == ["y=float32["]


def test_a_report_prints_as_a_table():
    report = ricci.op(ROW_SUM, name="row_sum").explain(whole(5, 48), k=2.0)
    (kernel,) = report.kernels
    assert (kernel.statements, kernel.reduced_axes, report.arena_bytes) == (["y"], {"C": 48}, 0)
    title, header, row, *_, arena = str(report).split("\n")
    assert title.startswith("row_sum(x=float32[5, 48], k=float32) -> y=float32[5]  on cpu")
    assert header.index("reduces") == row.index("sum over C in 48")
    assert arena == "arena: 0 bytes"


def test_intermediates_show_as_arena_and_as_further_kernels():
    made, x = ricci.op("s[C] +=! x[N, C]; y[N] +=! x[N, C] * s[C]"), whole(64, 48)
    report = made.explain(x)
    assert report.arena_bytes >= 48 * 4
    assert f"// Kernel 2 of {len(report.kernels)}" in made.source(x)


def test_looking_does_not_make_a_size_variable():
    made = ricci.op("y[N] = x[N]")
    assert [made.explain(whole(n)).inputs for n in (3, 4)] == [["x=float32[3]"], ["x=float32[4]"]]


def test_what_a_call_would_refuse_is_refused():
    with pytest.raises(ArgumentTypeError, match="Pass example arguments, or declare `inputs`"):
        ricci.op(ROW_SUM).source()
    with pytest.raises(RangeError, match="whose size is 3"):
        ricci.op("y[] = x[3]", ["x=float32[N]"]).explain(whole(3))


def test_debugging_dumps_every_stage(monkeypatch, capsys):
    ricci.op(ROW_SUM, DECLARED).source()
    assert capsys.readouterr() == ("", "")
    monkeypatch.setenv("RICCI_DEBUG", "1")
    source = ricci.op(ROW_SUM, DECLARED).source()
    printed, dump = capsys.readouterr()
    assert not printed
    assert dump.index("---- tensor IR") < dump.index("---- kernel IR") < dump.index(source)
