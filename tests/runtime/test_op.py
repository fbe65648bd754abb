"""Calling an op: the order of arguments, scalars, constants, sizes, and bad input."""

import copy
import pickle

import numpy as np
import pytest

import ricci
from ricci.errors import AllocationError, ArgumentError, ArgumentTypeError, LimitError, RangeError
from ricci.runtime import variants
from tests.notation.examples import f32, i32, same, whole
from tests.support.toolchains import has_float64

X, W = f32(1, 2, 3), f32(10, 20, 30)


@pytest.fixture
def compilations(monkeypatch):
    made, compile_program = [], variants.compile_program
    monkeypatch.setattr(
        variants, "compile_program", lambda *args: made.append(args) or compile_program(*args)
    )
    return made


def test_positional_order_is_that_of_the_text_or_of_the_declarations():
    text = "y[N] = w[N] * k - x[N]"
    assert repr(ricci.op(text)) == "<ricci op y(w, k, x)>"
    same(ricci.op(text)(W, 2, X), W * 2 - X)
    same(ricci.op(text, ["x=float32[3]", "w=float32[3]"])(X, W, 2), W * 2 - X)


def test_arguments_by_name():
    made = ricci.op("y[N] = w[N] * k - x[N]")
    for result in (made(x=X, k=2, w=W), made(W, x=X, k=2), made(k=2, w=W, x=X)):
        same(result, W * 2 - X)


def test_inputs_may_be_named_like_the_parameters_of_the_call():
    made = ricci.op("y[N] = self[N] - out[N]")
    for result in (made(W, X), made(W, out=X), made(self=W, out=X)):
        same(result, W - X)
    result = np.empty(3, np.float32)
    assert made(W, X, out=result) is result


def test_several_outputs_come_as_a_tuple_in_the_order_asked():
    results = ricci.op("a[N] = x[N] + 1; b[] +=! a[N]; c[N] = x[N]", outputs=["b", "a"])(X)
    assert isinstance(results, tuple)
    same(results[0], np.array(9, np.float32))
    same(results[1], X + 1)


def test_a_copy_is_a_new_array():
    assert not np.shares_memory(ricci.op("y[N] = x[N]")(X), X)


def test_scalars_are_run_time_values(target, compilations):
    made = ricci.op("y[N] = x[N] * a + b", target=target)
    for a, b in [(0.5, 1), (-2.0, 7), (np.float32(4), np.int8(-3)), (np.inf, np.array(0))]:
        same(made(X, a, b), X * float(a) + int(b))
    assert len(compilations) <= 1


def test_an_undeclared_scalar_is_weak_and_its_type_may_change():
    made = ricci.op("y[N] = x[N] + k")
    for _ in range(2):
        same(made(np.int8([1]), 2), np.int8([3]))
        same(made(np.int8([1]), 2.0), f32(3))
        same(made(np.int8([1]), True), np.int8([2]))
        same(made(np.int64([1]), 2**40), np.int64([2**40 + 1]))
        same(made(np.int64([1]), -(2**63)), np.int64([1 - 2**63]))
        same(made(np.float64([0]), 0.1), np.float64([0.1]))
        with pytest.raises(ArgumentTypeError, match="`k` does not fit int64"):
            made(np.int64([1]), 2**63)


def test_a_declared_scalar_has_its_type(target):
    if not has_float64(target):
        pytest.skip("the target refuses float64")
    inputs = ["x=int8[1]", "a=int16", "b=float16", "c=bool", "d=float64", "e=int64", "f=float32"]
    names = list("abcdef")
    text = "; ".join(f"y{name}[N] = x[N] + {name}" for name in names)
    made = ricci.op(text, inputs, outputs=[f"y{name}" for name in names], target=target)
    results = made(np.int8([1]), -300, 2049, True, 0.1, 2**40, 1e300)
    expected = [
        np.int16(-299),
        np.float16(2048),
        np.int8(2),
        np.float64(1.1),
        np.int64(2**40 + 1),
        np.float32("inf"),
    ]
    for result, value in zip(results, expected, strict=True):
        same(result, np.array([value]))


def test_a_declared_integer_is_checked_at_every_call(compilations):
    made = ricci.op("y[N] = x[N] + k", ["x=float32[3]", "k=int8"])
    for k in (1, 127, -128, 1):
        same(made(X, k), X + k)
    for k in (128, 1.0, 1.5):
        with pytest.raises(ArgumentTypeError, match=f"`k` is {k}, which is not a value of int8"):
            made(X, k)
    assert len(compilations) == 1


def test_a_scalar_in_a_subscript_is_checked(target):
    made = ricci.op("y[N] = x[N + k] where N in 2", target=target)
    same(made(X, 1), X[1:])
    with pytest.raises(RangeError, match="whose size is 3"):
        made(X, 2)


def test_constants_are_compiled_in():
    text, constants = (
        "y[N] +=! x[N * g + K] * scale where N in x.size(0) // g, K in g",
        {"g": 2, "scale": 0.5},
    )
    same(ricci.op(text, constants=constants)(f32(1, 3, 5, 7)), f32(2, 6))
    with pytest.raises(ArgumentError, match=r"declared `x=float32\[2\]`"):
        ricci.op(text, ["x=float32[g]"], constants=constants)(X)


@pytest.mark.parametrize("extent", ["n", "n:30"])
def test_a_size_that_no_input_carries_is_passed(extent, target):
    made = ricci.op(f"y[N] = N * n where N in {extent}", target=target)
    for n in (3, 5, 0, 4, 3):
        same(made(n), np.arange(n, dtype=np.int32) * n)
    with pytest.raises(ArgumentTypeError, match="nothing defines the size `n`"):
        made()
    for n in (-1, 3.0, True):
        with pytest.raises(ArgumentError, match="`n` is a size"):
            made(n)


@pytest.mark.parametrize("inputs", [None, ["x=float32[3, L]"], ["x=float32[3, L:64]"]], ids=str)
def test_a_hundred_lengths_cost_a_handful_of_compilations(inputs, target, compilations):
    made = ricci.op("y[N] +=! x[N, C] * C.val()", inputs, target=target)
    for length in range(1, 300, 3):
        x = whole(3, length)
        same(made(x), x.sum(1) * length)
    assert len(compilations) <= 6


def test_changing_strides_cost_a_handful_of_compilations(compilations):
    made = ricci.op("y[C] +=! x[N, C]")
    for width in range(5, 105):
        x = whole(4, width)[:, :3]
        same(made(x), x.sum(0))
    assert len(compilations) <= 4


def test_sizes_that_were_equal_may_part():
    made = ricci.op("y[N, M] = a[N] * b[M]")
    for n, m in [(2, 2), (3, 3), (3, 4), (4, 4), (1, 4), (4, 0), (5, 1)]:
        same(made(whole(n), whole(m)), np.outer(whole(n), whole(m)))


def test_variable_sizes_are_still_compared_and_reported_as_numbers():
    made = ricci.op("y[N] = a[N] + b[N] + a[i[0]]")
    for n in (2, 3):
        made(whole(n), whole(n), i32(0))
    for n, m in [(4, 5), (4, 500)]:
        with pytest.raises(ArgumentError, match=f"size {n} in dimension 0 of `a`, but {m} in"):
            made(whole(n), whole(m), i32(0))
    with pytest.raises(RangeError, match="whose size is 6"):
        made(whole(6), whole(6), i32(6))


@pytest.mark.parametrize(
    "args, by_name, kind, message",
    [
        ((X, W, 1, 2), {}, ArgumentTypeError, r"4 arguments are too many. The op takes \(x, w, eps\)"),
        ((X, W), {}, ArgumentTypeError, "nothing defines the scalar `eps`"),
        ((X, W), {"epss": 1}, ArgumentTypeError, "no argument `epss`. Did you mean `eps`"),
        ((X, W, 1), {"x": X}, ArgumentTypeError, "`x` is given twice"),
        ((X, W.astype(float), 1), {}, ArgumentTypeError, r"`w` is float64\[3\].*the type differs"),
        ((X, W[None], 1), {}, ArgumentError, "`w` is .*the rank differs"),
        ((X, W[:2], 1), {}, ArgumentError, "`w` is .*the size N is 2 here, and 3 in `x`"),
        (([1, 2, 3], W, 1), {}, ArgumentTypeError, "`x` is a tensor.*not list"),
        ((X, None, 1), {}, ArgumentTypeError, "`w` is a tensor.*not NoneType"),
        ((X, 1.0, 1), {}, ArgumentTypeError, "`w` is a tensor.*not float"),
        ((X, W, X), {}, ArgumentTypeError, "`eps` is written bare.*index it"),
        ((X, W, "1"), {}, ArgumentTypeError, "`eps` .*not str"),
        ((X, W, 1j), {}, ArgumentTypeError, "`eps` .*not complex"),
        ((X.astype(complex), W, 1), {}, ArgumentTypeError, "`x` has type complex128"),
        ((X.astype(object), W, 1), {}, ArgumentTypeError, "`x` has type object"),
        ((np.array(["a"], "T"), W, 1), {}, ArgumentTypeError, "`x` has type String"),
        ((np.ma.array(X), W, 1), {}, ArgumentTypeError, "`x` is a masked array"),
        ((X.reshape(3, *[1] * 24), W, 1), {}, LimitError, "`x` has rank 25"),
    ],
)
def test_bad_arguments(args, by_name, kind, message):
    made = ricci.op("y[N] = x[N] * w[N] + eps", ["x=float32[N]", "w=float32[N]", "eps=float32"])
    same(made(X, W, 1), X * W + 1)  # so that the short way exists, and must not be taken
    with pytest.raises(kind, match=message):
        made(*args, **by_name)


@pytest.mark.parametrize("name", ["reference", "cpu"])
@pytest.mark.parametrize("extent", [2**28, 2**39])
def test_a_result_too_large_for_memory(name, extent):
    with pytest.raises((AllocationError, LimitError), match=r"`y`|limit"):
        ricci.op("y[N, M] = N + M where N in n, M in n", target=name)(extent)


def test_an_op_can_be_copied_and_pickled():
    made = ricci.op(
        "a[N] = x[N] * g; b[N] = a[N]", ["x=float32[N:8]"], outputs=["a"], constants={"g": 2}, name="f"
    )
    made(X)
    for clone in (copy.deepcopy(made), pickle.loads(pickle.dumps(made))):
        same(clone(X), X * 2)
        assert clone.explain() == made.explain()
