"""Text is parsed and never run. `tests/fuzz` damages it at random."""

import pytest

import ricci

INPUTS = ["x=float32[8]", "m=float16[L, 6]", "i=int32[8]", "b=bool[8]", "t=int8[4, 6]", "eps=float32"]


@pytest.mark.parametrize(
    "code",
    [
        "open('PATH', 'w')",
        "__import__('pathlib').Path('PATH').touch()",
        "x[N].call(`eval`, [\"open('PATH', 'w')\"])",
        "[open('PATH', 'w') for N in [1]]",
        "(lambda: open('PATH', 'w'))()",
        "x[N] where N in open('PATH', 'w').fileno()",
        "x[N].__class__.__init__",
    ],
)
def test_python_code_is_refused_and_not_run(code, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ricci.Error):
        ricci.op(f"y[N] = {code}", INPUTS)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "opening, closing",
    [
        ("exp(", ")"),
        ("x[N].when(b[N], ", ")"),
        ("(1 + ", ")"),
        ("i[", "]"),
        ("i[", "].outside(0)"),
        ("-", ""),
    ],
)
def test_the_deepest_nesting_that_is_accepted_does_not_exhaust_the_stack(opening, closing):
    texts = [f"y[N] = {opening * depth}i[N]{closing * depth}" for depth in (45, 70, 140, 190)]
    sources = []
    for text in texts:
        try:
            sources.append(ricci.op(text, INPUTS, target="reference").source())
        except ricci.Error as error:
            assert "nest" in str(error)
    assert 0 < len(sources) < len(texts)
