"""Every message gives the problem, the line, a caret under the cause, and a cure."""

import re

import numpy as np
import pytest

import ricci
from ricci.errors import (
    ArgumentError,
    ArgumentTypeError,
    DivisionError,
    LimitError,
    NotationError,
    RangeError,
)

INPUTS = ["x=float32[8]", "m=float32[4, 6]", "i=int32[8]", "q=float8_e5m2[8]", "eps=float32"]
MANY_AXES = [f"A{n}" for n in range(25)]

# The caret belongs under the part between « and ».
MALFORMED = [
    ("y[N] = x[N] «×» 2", "multiplication sign", "plain ASCII"),  # noqa: RUF001
    ("y[N] = x[N] «@» 2", "not part of the notation", "plain ASCII"),
    ("y[N] = x[N]«)»", "closes nothing", "Remove it"),
    ("y[N] = exp«(»x[N]", "never closed", "Add a `)`"),
    ("y[N] = x«[»N; z[N] = y[N]", "never closed", "Add a `]`"),
    ("«y = x[N]»", "expected a tensor and an assignment", "`y[]`"),
    ("y[N] «+ x[N]»", "expected a tensor and an assignment", "A statement looks like"),
    ("y[N] «-=!» x[N]", "`-=!` is not an assignment", "+=!"),
    ("y[N] «=!» x[N]", "`=!` is not an assignment", "+=!"),
    ("x[N] «*=.» 2", "`*=.` is not an assignment", "+=."),
    ("y[] «mean=!» x[N]", "`mean=!` is not an assignment", "logsumexp=!"),
    ("«True[N]» = x[N]", "cannot name a tensor", "another name"),
    ("y[N] = x[N] + «*» 2", "invalid syntax", "missing operand"),
    ("y[N] = «i»n[N]", "invalid syntax", "`in` is a reserved word"),
    ("y[«n»] = x[n]", "distinct, bare axes", "Axes start with a capital: `N`"),
    ("y[N] =«»", "an expression is missing", "Write one"),
    ("y[N] = 1 where «n in 3»", "expected an axis and its extent", "starts with a capital"),
    ("y[N] = 1 where «N = 3»", "expected an axis and its extent", "where H in 30"),
    ("y[N] = 1 where N in n:«2.5»", "a hint is a whole number", "W in n:30"),
    ("y[N] = 1 where N in 3, «N» in 4", "given an extent twice", "Remove one"),
    ("y[N] = 1 where N in «i[0]»", "from sizes alone", "x.size(0)"),
    ("y[N] = 1 where N in «2.5»", "an integer, not float32", "floor(a)"),
    ("«Y»[N] = x[N]", "`Y` would be an axis", "`y`"),
    ("y[N] = «X»[N]", "`X` would be an axis", "`x`"),
    ("y[N] = x[N]; «y»[N] = x[N]", "`y` is defined already", "another name"),
    ("«x»[N] +=! m[N, K]", "`x` is an input", "`+=.`"),
    ("«g»[N] = x[N]", "`g` is a constant", "another name"),
    ("y[N] = «x» + 1", "`x` has no subscript", "`x[N]`"),
    ("y[N] = «eps»[N]", "`eps` is a scalar", "Write it bare"),
    ("y[N] = «z»[N]", "nothing defines the tensor `z`", "Declare it"),
    ("total[] +=! x[N]; y[] = «totl»[]", "nothing defines the tensor `totl`", "Did you mean `total`"),
    ("y[N] = m[N, «K»]", "the axis `K` is not on the left", "reduce over it"),
    ("y[«N»] = 1.0", "nothing gives `N` an extent", "where N in"),
    ("y[«N»] = x[N + 1]", "nothing gives `N` an extent", "where N in"),
    ("y[N, «N»] = x[N]", "distinct, bare axes", "`=.`"),
    ("y[«i[N]»] = x[N]", "distinct, bare axes", "`=.`"),
    ("y[N]: «flot32» = x[N]", "`flot32` is not a type", "Did you mean `float32`"),
    ("y[N]: «float8_e5m2» = x[N]", "for inputs only", "wider type"),
    ("y[N] = x[N].cast(«`float8_e5m2`»)", "for inputs only", "wider type"),
    ("y[N] = x[N].cast(«`long`»)", "`long` is not a type", "int64"),
    ("y[N] = x[N].cast(«3»)", "expected a quoted name", "strs.exp"),
    ("x[N]: «int32» =. 1", "has a type already", "Remove this one"),
    ("«q[N]» =. 1", "cannot be written", "wider type"),
    ("y[N] = x[«x[N]»]", "an integer, not float32", "floor(a)"),
    ("y[N] = «x[N][0]»", "only a tensor's name takes a subscript", "x[N, M]"),
    ("y[N] = x[N] + x[«1:3»]", "there are no slices", "where N in 8"),
    ("y[N] = «x[N] > 0 and x[N] < 1»", "`and`, `or` and `not`", "`&`"),
    ("y[N] = «not x[N]»", "`and`, `or` and `not`", "`~`"),
    ("y[N] = «i[N] ^ 2»", "`^` is not part", "bitwise_xor"),
    ("y[N] = «i[N] & i[N]»", "logical, and take bool or int8, not int32", "bitwise_and"),
    ("y[N] = «(i[N] > 0) | 1»", "logical", "bitwise_or"),
    ("y[N] = «~x[N]»", "logical", "bitwise_not"),
    ("y[N] = «x[N] << 1»", "bit operations take integers", "Cast it"),
    ("y[N] = «bitwise_and(x[N], 1)»", "bit operations take integers", "Cast it"),
    ("y[N] = «x[N].unsigned_cast()»", "takes an integer", "Cast it"),
    ("y[N] = x[N] + («N in 3»)", "`in` belongs in a `where`", "where N in 8"),
    ("y[N] = x[N] + «'one'»", "is not an expression", "numbers"),
    ("y[N] = x[N] + «2j»", "is not an expression", "numbers"),
    ("y[N] = x[N] + «99999999999999999999»", "does not fit int64", "as a float"),
    ("y[N] = x[N] * «10 ** 30»", "does not fit int64", "as a float"),
    ("y[N] = x[N] * («1 << 70»)", "does not fit int64", "as a float"),
    ("y[N] = 1 if «x[N]» else 0", "a condition is bool or an integer", "`a != 0`"),
    ("y[N] = «x[N].when(N > 1)» + 1", "only the whole term", "a.when(c, 0.0)"),
    ("y[N] = «x[N].when(N > 1)»", "only the whole term", "a.when(c, 0.0)"),
    ("y[N] = x[N].when([N > 1], 0, «merge_op=`xor`»)", "the one option is `merge_op`", "`any`"),
    ("y[N] = «expp(x[N])»", "`expp` is not a function", "Did you mean `exp`"),
    ("y[N] = x[N] + «m(N)»", "`m` is not a function", "square brackets"),
    ("y[N] = «x[N].call(`system`)»", "`system` is not a function", "The functions are"),
    ("y[N] = «clamp(x[N], 0)»", "cannot take 2 operands", "clamp(a, b, c)"),
    ("y[N] = «x[N].exp()»", "`.exp` is not a method", "`exp(a)`"),
    ("y[N] = «x[N].wen(1, 2)»", "`.wen` is not a method", "Did you mean `when`"),
    ("y[N] = «(x[N] + 1).outside(0)»", "`.outside` is not used like this", "x[H - 1].outside(0.0)"),
    ("y[N] = x[N] * «x.size(1)»", "`x` has rank 1", "by a number"),
]
OTHERS = [
    (ArgumentError, "y[N] +=! «x[N, K]»", "`x` has rank 1, with shape [8], but 2", "one subscript for each"),
    (ArgumentError, "y[N] = x[N] + m[«N», 0]", "size 8 in dimension 0 of `x`, but 4", "tensors that agree"),
    (ArgumentError, "y[N] = 1 where N in «x.size(0) - 9»", "the extent of `N` would be -1", "at least 0"),
    (ArgumentError, "y[] >=! «x[N]» where N in 0", "the max of nothing", "at least one term"),
    (RangeError, "y[N] = «x[N + 2]» - x[N]", "`x[N + 2]` passes the end of dimension 0", "`where`"),
    (RangeError, "y[N] = «x[N - 1]» - x[N]", "passes the start", ".outside(0.0)"),
    (RangeError, "y[] = «x[-1]»", "passes the start", ".outside(0.0)"),
    (RangeError, "y[N] = «x[(N * N) % 10]» where N in 5", "passes the end", "`where`"),
    (DivisionError, "y[N] = «i[N] // 0»", "divides by zero", "Guard it"),
    (LimitError, "y[N] = 1 where N in «2 ** 41»", "above the limit of 2**40", ""),
    (LimitError, "y[N] = 1 where N in n:«9999999999999»", "above the limit of 2**40", ""),
]


def check_message(message: str, marked: str, problem: str, cure: str) -> None:
    first, line, caret, *rest = message.split("\n")
    before, cause, after = re.split("[«»]", marked)
    assert problem in first
    assert line == f"  line 1: {before}{cause}{after}"
    assert caret == " " * len(f"  line 1: {before}") + "^" * max(1, len(cause))
    assert cure in "".join(rest)


@pytest.mark.parametrize("kind, marked, problem, cure", [(NotationError, *row) for row in MALFORMED] + OTHERS)
def test_program_error(kind, marked, problem, cure):
    with pytest.raises(kind) as caught:
        ricci.op(re.sub("[«»]", "", marked), INPUTS, constants={"g": 4})
    check_message(str(caught.value), marked, problem, cure)


@pytest.mark.parametrize(
    "marked, problem, cure",
    [
        ("«x: float32[3]»", "not an input declaration", "eps=float32"),
        ("«X»=float32[3]", "would be an axis", "`x`"),
        ("x=«float»[3]", "`float` is not a type", "float64"),
        ("x=float32[3,«-1»]", "this is not a size", "N:4096"),
        ("x=float32[«»,]", "this is not a size", "N:4096"),
        ("x=float32[«half»]", "the constant `half` is 0.5", ""),
        ("x=float32[«2000000000000»]", "above the limit", ""),
        ("x=float32[«" + "1," * 24 + "1»]", "the rank is above 24", ""),
        ("x=«float8_e5m2»", "a scalar cannot be", "wider type"),
        ("«w=float32[3]»", "declared twice", "Remove one"),
    ],
)
def test_declaration_error(marked, problem, cure):
    with pytest.raises(ricci.Error) as caught:
        ricci.op("y[N] = w[N]", ["w=float32[n]", re.sub("[«»]", "", marked)], constants={"half": 0.5})
    check_message(str(caught.value), marked, problem, cure)


@pytest.mark.parametrize(
    "text, options, kind, message",
    [
        (" # nothing\n;", {}, NotationError, "the program is empty"),
        (None, {}, ArgumentTypeError, "a string of index notation, not NoneType"),
        (" " * 1_000_001, {}, LimitError, "the limit is 1,000,000"),
        ("y[N] = " + "-" * 200 + "x[N]", {}, LimitError, "nests more than 150"),
        ("y[N] = x[N]" + " + 1" * 5000, {}, LimitError, "nests more than 150"),
        ("y[N] = " + "(" * 5000 + "x[N]" + ")" * 5000, {}, LimitError, "nests more than 150"),
        (
            f"y[] +=! 1 where {' in 1, '.join(MANY_AXES)} in 1",
            {"inputs": []},
            LimitError,
            "more than 24 axes",
        ),
        ("y[N] = y[N] + 1", {}, NotationError, r"`y\[N\]` is the element being made"),
        ("z[N] = y[N]; y[N] = 1", {}, NotationError, "`y` is read before this"),
        ("total[N] = x[N]", {"outputs": ["totl"]}, NotationError, "Did you mean `total`"),
        ("y[N] = x[N]", {"outputs": ["y", "y"]}, NotationError, "each once"),
        ("y[N] = x[N]", {"outputs": []}, NotationError, "at least one"),
        ("y[N] = x[N]", {"outputs": 3}, ArgumentTypeError, "`outputs` takes a list of strings"),
        ("y[N] = x[N]", {"inputs": [3]}, ArgumentTypeError, "declared by a string"),
        ("y[N] = x[N]", {"inputs": ["x=int8[n]", "n=int32"]}, NotationError, "both a scalar and a size"),
        ("y[] = g", {"inputs": ["g=int32"], "constants": {"g": 1}}, NotationError, "an input and a constant"),
        ("y[] = g", {"constants": ["g"]}, ArgumentTypeError, "maps names to numbers"),
        ("y[] = g", {"constants": {1: 2}}, ArgumentTypeError, "maps names to numbers"),
        ("y[] = g", {"constants": {"g": "4"}}, ArgumentTypeError, "`g` .* takes a number, not str"),
        ("y[] = 1", {"name": 3}, ArgumentTypeError, "`name` takes a string"),
        ("y[] = 1", {"target": "gpu"}, ArgumentError, "'gpu' is not a target"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_error_about_the_whole(text, options, kind, message):
    with pytest.raises(kind, match=message):
        ricci.op(text, **options)


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_the_line_is_counted_through_comments_and_continuations(newline):
    text = newline.join(["# größer", "a[N] = x[N]", "", "y[N] = a[N]", "\t\t+ expp(a[N])"])
    with pytest.raises(NotationError) as caught:
        ricci.op(text, INPUTS)
    assert str(caught.value).split("\n")[1:3] == ["  line 5: + expp(a[N])", "            ^^^^^^^^^^"]


def test_a_long_line_is_shown_around_the_caret():
    with pytest.raises(NotationError) as caught:
        ricci.op("y[N] = " + "x[N] + " * 100 + "z[N]" + " + 1" * 40, INPUTS)
    _, line, caret, _ = str(caught.value).split("\n")
    assert len(line) < 160
    assert line[caret.index("^")] == "z"


def test_messages_give_numbers_after_sizes_became_variable():
    shifted = ricci.op("y[N] = x[N + 2] where N in n", target="reference")
    for length in (5, 6):
        shifted(np.zeros(length), 3)
    with pytest.raises(RangeError, match="whose size is 7"):
        shifted(np.zeros(7), 5000)


def test_what_fails_only_at_some_sizes_is_left_for_the_call():
    last = ricci.op("y[] = x[5000]", ["x=int64[N]"], target="reference")
    assert last(np.arange(5001)) == 5000
    with pytest.raises(RangeError, match="whose size is 5000"):
        last(np.arange(5000))
    head = ricci.op("y[N] = x[N] where N in n", ["x=int64[8]"], target="reference")
    assert head(np.arange(8), 2).tolist() == [0, 1]


def test_what_fails_at_every_size_is_refused_at_once():
    with pytest.raises(RangeError, match="passes the end"):
        ricci.op("y[N] = x[N + 2] - x[N]", ["x=float32[L]"])
