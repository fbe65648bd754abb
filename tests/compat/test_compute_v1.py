import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import ricci
from ricci.compat import compute_v1
from ricci.errors import LimitError

CALL = 'einstein_v2("y[N] = x[N]", {"x": {"dtype": "float32", "shape": [4]}})'
SCRIPT = """- B, (H, W) = 2, [9, 7]; K = 3; K -= 1; pad = K // 2; \\
row = f"H + R - {pad}"; sizes = [B] + [H, W]; kind = "float" + f"{2 ** 5:d}"
image = described = {"dtype": kind, "shape": sizes}
einstein_v2(exprss=f''' \\
  s[B, H, W] +=! x[B, {row}, W].outside({1 / 4}) where H in {sizes[1]}, R in {K}; \\
  a[B, H, W] = s[B, H, W].cast({"int32"!r})  # größer
''', input_dict={"x": image, "unused": {"dtype": "int8", "shape": ("N:3", -(-K))}}, extra_outputs=["s"])
## @: plan/anything
"""


def by_python(text):
    calls = []

    def einstein_v2(exprss, input_dict, extra_outputs=()):
        calls.append((exprss, {n: x | {"shape": list(x["shape"])} for n, x in input_dict.items()}))

    exec(text.removeprefix("- "), {"einstein_v2": einstein_v2})
    return calls[0]


@pytest.mark.parametrize(
    "as_typed", [SCRIPT, "\ufeff " + SCRIPT.replace("\n", "\r\n"), SCRIPT[2:]], ids=range(3)
)
def test_a_script_means_what_it_does_in_python(as_typed):
    computation = compute_v1.read(as_typed)
    assert (computation.text, computation.inputs) == by_python(SCRIPT)
    assert computation.outputs == ["a", "s"]
    assert computation.declarations == ["x=float32[2, 9, 7]", "unused=int8[N:3, 2]"]
    assert compute_v1.read(computation.as_compute_v1()) == computation


def formulas(leaves, operators, wrappers):
    def grown(inner):
        binary = st.tuples(inner, st.sampled_from(operators), inner).map(lambda p: f"({' '.join(p)})")
        return binary | st.builds(str.replace, st.sampled_from(wrappers), st.just("@"), inner)

    return st.recursive(st.sampled_from(leaves), grown, max_leaves=6)


@given(
    formulas(["0", "1", "7", "12", "n"], ["+", "-", "*", "//", "%", "&", "|", "^"], ["-@", "~@", "[@][0]"])
)
@example("2 ** 10 >> 3 << 1")
def test_arithmetic_is_pythons(formula):
    text = f'- n = 5; einstein_v2(f"y[] = {{{formula}}}", {{}})'
    try:
        expected, _ = by_python(text)
    except ZeroDivisionError:
        with pytest.raises(ricci.Error, match="by zero"):
            compute_v1.read(text)
    else:
        assert compute_v1.read(text).text == expected


ANYTHING = formulas(
    [
        "9",
        "-1",
        "0",
        "1.5",
        "1e308",
        "10**18",
        "'ab'",
        "'N:3'",
        "None",
        "True",
        "[]",
        "[2]",
        "{}",
        "nothing",
        "1j",
    ],
    ["+", "-", "*", "/", "//", "%", "**", "<<", ">>", "&", "@", ",", "<"],
    ["-@", "~@", "[@]", "{'k': @}", "{@: 1}", "'abc'[@]", "@['k']", 'f"{@}"', 'f"{1:{@}}"', "len(@)", "[*@]"],
)
PLACES = [
    "a, b = @",
    "a = 2; a **= @",
    "einstein_v2(@, {})",
    "einstein_v2('y[] = 1', @)",
    "einstein_v2('y[] = 1', {}, @)",
    "einstein_v2('y[] = 1', {'x': @})",
    "einstein_v2('y[] = 1', {'x': {'dtype': @, 'shape': []}})",
    "einstein_v2('y[] = 1', {'x': {'dtype': 'int8', 'shape': [@]}})",
]
EDITED = st.builds(
    lambda at, length, new: SCRIPT[:at] + new + SCRIPT[at + length :],
    st.integers(0, len(SCRIPT)),
    st.integers(0, 4),
    st.text(max_size=2),
)


@settings(max_examples=4 * settings().max_examples)
@given(st.builds(str.replace, st.sampled_from(PLACES), st.just("@"), ANYTHING) | EDITED)
@example("\0")
@example("'\ud800'")
def test_any_text_gives_a_computation_or_an_error(text):
    try:
        computation = compute_v1.read(text)
    except ricci.Error as error:
        assert str(error)
    else:
        assert compute_v1.read(computation.as_compute_v1()) == computation


@pytest.mark.parametrize(
    "code", ["open('made', 'w')", "x = open('made', 'w')", 'x = f\'{open("made", "w")}\'']
)
def test_nothing_is_run(code, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ricci.Error, match="Ricci does not"):
        compute_v1.read(f"- {code}; {CALL}")
    assert not list(tmp_path.iterdir())


LIMITS = {
    "power": ("n = 9**9**9", "64 bits"),
    "shift": ("n = 1 << 10**12", "64 bits"),
    "literal": ("n = 0x" + "f" * 5000, "64 bits"),
    "squares": ("n = 3" + "; n *= n" * 100, "64 bits"),
    "repetition": ("s = 'ab' * 10**12", "elements"),
    "list": ("s = 10**12 * [0]", "elements"),
    "doubling": ("s = 'ab'" + "; s += s" * 100, "elements"),
    "f-strings": ("s = 'ab'" + "; s = f'{s}{s}'" * 100, "elements"),
    "width": ("s = f'{1:{10**12}}'", "too wide"),
    "shapes": ("x = {'shape': [1] * 10**6}; einstein_v2('y[] = 1', {'a': x, 'b': x})", "elements"),
    "chain": ("n = 1" + " + 1" * 200, "nests"),
    "long chain": ("n = 1" + "+1" * 90_000, "nests"),
    "signs": ("n = " + "-" * 90_000 + "1", "nests"),
    "length": ("#" * 200_001, "characters"),
}


@pytest.mark.parametrize("code, message", LIMITS.values(), ids=LIMITS)
def test_limits(code, message):
    with pytest.raises(LimitError, match=message):
        compute_v1.read(f"- {code}; {CALL}")


@pytest.mark.parametrize(
    "text, message",
    [
        ("S = 512", "never calls `einstein_v2`"),
        ("S = (", "line 1: .*never closed"),
        (f"import os; {CALL}", "does not run this statement"),
        (f"{CALL}; {CALL}", "one call of"),
        (
            "é = size = 4\nn = 'é', sise",
            "nothing defines `sise`\n  line 2: n = 'é', sise\n {19}\\^{4}\n.*`size`",
        ),
        ("a, b = 1, 2, 3", "tuple of 2"),
        ("a = [1]; a += [2]", "cannot be changed"),
        ("s = '%d' % 4", "use an f-string"),
        ("einstein_v2('y[] = 1')", "lacks `input_dict`"),
        ("einstein_v2('y[] = 1', {}, exprss='')", "given twice"),
        ("einstein_v2('y[] = 1', inputs={})", "no such argument"),
        (CALL.replace("[4]", "[8 / 2]"), "shape of `x` holds 4.0"),
        (CALL.replace('"shape"', '"size"'), "`x` needs a type and a shape"),
    ],
)
def test_errors_name_their_cause(text, message):
    with pytest.raises(ricci.Error, match=message):
        compute_v1.read(text)
