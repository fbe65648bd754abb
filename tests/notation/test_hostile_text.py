"""Text is parsed and never run, and whatever is wrong with it comes out as a ricci.Error."""

import os
import random
import re

import pytest

import ricci

INPUTS = ["x=float32[8]", "m=float16[L, 6]", "i=int32[8]", "b=bool[8]", "t=int8[4, 6]", "eps=float32"]
PROGRAMS = [
    "p[N] >=! m[N, C]; s[N] +=! exp(m[N, C] - p[N])\ny[N, C] = exp(m[N, C] - p[N]) / s[N]",
    "y[N] = x[N - 1].when([N >= 1, b[N]], const(0, x.dtype()), merge_op=`all`) where N in x.size(0)",
    "t[i[N] % 4, M] +=. (i[N] << 2).when(b[N] & ~b[7 - N])  # a comment",
    "y[N]: int64 argmax=! m[N, K].call(strs.max, [eps]) * K.val() where K in k:6",
    "h[B] = 0 where B in 4; h[floor(x[N] ** 2)] >=. bitwise_xor(i[N].unsigned_cast(), 3).cast('int16')",
    "y[] logsumexp=! x[N // 2 + K].outside(-inf) if 0 <= N < 3 else x[0].like(1) where N in 5, K in 2",
    "y[N]: int32 +=! t[N, K] * t[N, 5 - K] * clamp(i[K + 1] // 3, -1, True).to(i[0].dtype())",
]
TOKEN = re.compile(r"\d+\.?\d*|\w+|\s+|\*\*|//|<<|[-+*<>=]=[!.]?|.")
ODD = [
    "\0",
    "é",
    "\\\n",
    '"',
    "'''",
    "lambda",
    "None",
    "...",
    "1e999",
    "0x",
    "2147483648",
    "nan",
    "[]",
    ":=",
    "in",
]
VOCABULARY = sorted({token for program in PROGRAMS for token in TOKEN.findall(program)}) + ODD


def kind_of(token: str) -> str:
    return "digit" if token[0].isdigit() else "word" if token[0].isalpha() else "sign"


def mutated(chance: random.Random) -> str:
    tokens = TOKEN.findall(chance.choice(PROGRAMS))
    for _ in range(chance.randint(1, 3)):
        at, start = chance.randrange(len(tokens)), chance.randrange(len(tokens))
        # Swapping like for like often still parses, and so reaches the later stages.
        alike = [token for token in VOCABULARY if kind_of(token) == kind_of(tokens[at])]
        swaps = [[chance.choice(alike)]] * 3
        others = [[], [chance.choice(VOCABULARY), tokens[at]], tokens[start : start + chance.randint(1, 6)]]
        tokens[at : at + 1] = chance.choice(swaps + others)
    return "".join(tokens)


@pytest.mark.filterwarnings("ignore:`/` between", "error::SyntaxWarning")
@pytest.mark.parametrize("inputs", [INPUTS, None], ids=["declared", "undeclared"])
def test_mutated_programs_are_accepted_or_refused_cleanly(inputs):
    chance, accepted = random.Random(os.environ.get("RICCI_TEST_SEED", "0")), 0
    count = round(3000 * float(os.environ.get("RICCI_TEST_EFFORT", "1")))
    for _ in range(count):
        text = mutated(chance)
        try:
            made = ricci.op(text, inputs, target="reference")
            accepted += bool(made.source() if inputs else repr(made))
        except ricci.Error as error:
            assert not isinstance(error, AssertionError), text
        except Exception as error:
            pytest.fail(f"{text!r} raised {error!r}")
    assert 0.02 * count < accepted < 0.9 * count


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
