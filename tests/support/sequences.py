"""Scans, recurrences, ragged axes and rankings, each beside plain loops that say what it must give."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Case:
    text: str
    draw: Callable[..., dict[str, Any]]  # from a generator and three sizes
    expected: Callable[..., Any]
    is_smooth: bool = True  # whether it has a gradient


def floats(**shapes):
    """Shapes are spelled with the sizes `b`, `t` and `d`, and digits."""

    def draw(rng, b, t, d):
        sizes = {"b": b, "t": t, "d": d}
        return {
            name: rng.uniform(-1, 1, [sizes[c] if c in sizes else int(c) for c in shape])
            for name, shape in shapes.items()
        }

    return draw


def plus(draw, **others):
    return lambda rng, *sizes: draw(rng, *sizes) | {name: f(rng, *sizes) for name, f in others.items()}


def steps(step, start, count, shape, axis=0):
    """`step` takes a step's number, and the list of the states before it."""
    states = list(start)
    for t in range(count):
        states.append(np.broadcast_to(step(t, states), shape))
    return np.moveaxis(np.reshape(states[len(start) :], (count, *shape)), 0, axis)


def _prefixes(reduce, x):
    return steps(lambda t, _: reduce(x[:, : t + 1].reshape(len(x), -1), 1), [], x.shape[1], x.shape[:1], 1)


SCANS = {
    "sum": Case("y[N, T] +=! x[N, T] scan T", floats(x="bt"), lambda x: x.cumsum(1)),
    "product down": Case(
        "y[T, D] *=! 1 + x[T, D] / 8 scan T", floats(x="td"), lambda x: (1 + x / 8).cumprod(0)
    ),
    "max of pairs": Case("y[N, T] max=! x[N, T, K] scan T", floats(x="bt2"), lambda x: _prefixes(np.max, x)),
    "argmin of pairs": Case(
        "y[N, T] argmin=! round(9 * x[N, T, K]) scan T",
        floats(x="bt2"),
        lambda x: _prefixes(np.argmin, np.round(9 * x)),
        False,
    ),
    "logsumexp": Case(
        "y[N, T] logsumexp=! 50 * x[N, T] scan T",
        floats(x="bt"),
        lambda x: np.logaddexp.accumulate(50 * x, 1),
    ),
    "any": Case(
        "y[N, T] |=! x[N, T] > 0.875 scan T",
        floats(x="bt"),
        lambda x: np.logical_or.accumulate(x > 0.875, 1),
        False,
    ),
    "skipping": Case(
        "y[T] +=! x[T].when(T % 3 > 0) where T in x.size(0) scan T",
        floats(x="t"),
        lambda x: np.where(np.arange(len(x)) % 3, x, 0).cumsum(),
    ),
}


def _linear(a, x, first=0.0):
    return steps(lambda t, h: a[:, t] * h[-1] + x[:, t], [first], x.shape[1], x.shape[::2], 1)


def _selective(dt, a, x, c):
    decay, shape = np.exp(dt[..., None] * a - 1), (*x.shape[::2], a.shape[1])
    h = steps(lambda t, h: decay[:, t] * h[-1] + x[:, t, :, None], [0.0], x.shape[1], shape, 1)
    return np.einsum("btdn,btn->btd", h, c)


def _chain(reduce):
    return lambda move, emit: steps(
        lambda t, v: reduce(v[-1][:, None] + move, 0) + emit[t],
        [np.zeros(len(move))],
        len(emit),
        emit.shape[1:],
    )


def _shifted(x, by):
    return np.pad(x, 1)[1 + by : 1 + by + len(x)]


RECURRENCES = {
    "linear": Case(
        "h[B, T, D] = a[B, T, D] * h[B, T - 1, D].outside(0.0) + x[B, T, D]",
        floats(a="btd", x="btd"),
        _linear,
    ),
    "from a state": Case(
        "h[B, T, D] = x[B, T, D] + (h[B, T - 1, D] if T > 0 else first[B, D]) * a[B, T, D]",
        floats(x="btd", first="bd", a="btd"),
        lambda x, first, a: _linear(a, x, first),
    ),
    "moving average": Case(
        "h[B, T] = h[B, T - 1].outside(0.0) + (x[B, T] - h[B, T - 1].outside(0.0)) / 8",
        floats(x="bt"),
        lambda x: steps(lambda t, h: h[-1] + (x[:, t] - h[-1]) / 8, [0.0], x.shape[1], x.shape[:1], 1),
    ),
    "segments": Case(
        "h[T] = x[T] + h[T - 1].outside(0.0).when(goes_on[T], 0.0)",
        plus(floats(x="t"), goes_on=lambda rng, b, t, d: rng.random(t) < 0.9),
        lambda x, goes_on: steps(lambda t, h: x[t] + (h[-1] if goes_on[t] else 0), [0.0], len(x), ()),
    ),
    "two steps back": Case(
        "h[T, D] = tanh(h[T - 1, D].outside(1.0) / 2 - h[T - 2, D].outside(1.0) / 4 + x[T, D])",
        floats(x="td"),
        lambda x: steps(lambda t, h: np.tanh(h[-1] / 2 - h[-2] / 4 + x[t]), [1.0, 1.0], len(x), x.shape[1:]),
    ),
    "selective scan": Case(
        "h[B, T, D, N] = exp(dt[B, T, D] * a[D, N] - 1) * h[B, T - 1, D, N].outside(0.0) + x[B, T, D];"
        "y[B, T, D] +=! h[B, T, D, N] * c[B, T, N]",
        floats(dt="btd", a="d4", x="btd", c="bt4"),
        _selective,
    ),
    "viterbi": Case(
        "v[T, S] max=! v[T - 1, P].outside(0.0) + move[P, S] + emit[T, S]",
        floats(move="dd", emit="td"),
        _chain(np.max),
    ),
    "forward": Case(
        "v[T, S] logsumexp=! v[T - 1, P].outside(0.0) + move[P, S] + emit[T, S]",
        floats(move="dd", emit="td"),
        _chain(np.logaddexp.reduce),
    ),
    "recurrent layer": Case(
        "h[B, T, N] +=! tanh(h[B, T - 1, P].outside(0.0) + x[B, T, P]) * w[N, P] / P.val()",
        floats(x="btd", w="dd"),
        lambda x, w: steps(
            lambda t, h: np.tanh(h[-1] + x[:, t]) @ w.T / len(w), [0.0], x.shape[1], x.shape[::2], 1
        ),
    ),
    "diffusion": Case(
        "u[T, I] = (u[T - 1, I - 1].outside(0.0) + u[T - 1, I + 1].outside(0.0)) / 2 + x[T, I]",
        floats(x="td"),
        lambda x: steps(
            lambda t, u: (_shifted(u[-1], -1) + _shifted(u[-1], 1)) / 2 + x[t],
            [np.zeros(x.shape[1])],
            len(x),
            x.shape[1:],
        ),
    ),
    "filter": Case(
        "y[T] +=! y[T - 1 - K].outside(0.0) * a[K] / 4 + x[T]",
        floats(a="3", x="t"),
        lambda a, x: steps(lambda t, y: np.dot(y[:-4:-1], a) / 4 + 3 * x[t], [0.0] * 3, len(x), ()),
    ),
    "all earlier steps": Case(
        "y[T] +=! (y[P] * w[T, P] / T.val()).when(P < T, 0.0) + x[T] / T.val()",
        floats(w="tt", x="t"),
        lambda w, x: steps(lambda t, y: np.dot(y, w[t, :t]) / len(x) + x[t], [], len(x), ()),
    ),
    "heap": Case(
        "y[T] = x[T] + y[(T - 1) // 2].outside(0.0)",
        floats(x="t"),
        lambda x: steps(lambda t, y: x[t] + (y[(t - 1) // 2] if t else 0), [], len(x), ()),
    ),
    "tree": Case(
        "y[T, D] = x[T, D] + y[up[T], D].when(up[T] < T, 0.0) / 2",
        plus(floats(x="td"), up=lambda rng, b, t, d: rng.integers(0, np.arange(t) + 1).astype(np.int32)),
        lambda x, up: steps(lambda t, y: x[t] + (y[up[t]] / 2 if up[t] < t else 0), [], len(x), x.shape[1:]),
    ),
    "automaton": Case(
        "s[B, T] = table[s[B, T - 1].outside(0), token[B, T]]",
        lambda rng, b, t, d: {"table": rng.integers(0, d, (d, 3)), "token": rng.integers(0, 3, (b, t))},
        lambda table, token: steps(
            lambda t, s: table[s[-1], token[:, t]], [0], token.shape[1], token.shape[:1], 1
        ),
        False,
    ),
    "parity": Case(
        "odd[T] = odd[T - 1].outside(False) != (x[T] > 0)",
        floats(x="t"),
        lambda x: (x > 0).cumsum() % 2 > 0,
        False,
    ),
}


def _sparse(**others):
    """`d` rows. Most are short, some are empty, and one has up to `8 * t` terms."""

    def draw(rng, b, t, d):
        lengths = rng.integers(0, 6, d)
        lengths[rng.integers(d)] = rng.integers(8 * t + 1)
        ptr = np.cumsum([rng.integers(3), *lengths]).astype(np.int32)
        terms = ptr[-1] + rng.integers(3)
        arrays = {
            "ptr": ptr,
            "val": rng.uniform(-1, 1, terms),
            "col": rng.integers(0, 9, terms).astype(np.int32),
        }
        return arrays | floats(**others)(rng, b, t, d)

    return draw


def _each_row(ptr, reduce):
    return np.array([reduce(row, slice(ptr[row], ptr[row + 1])) for row in range(len(ptr) - 1)])


def _transposed(ptr, val, col, x):
    terms = slice(ptr[0], ptr[-1])
    return np.bincount(col[terms], val[terms] * np.repeat(x, np.diff(ptr)), 9).astype(float)


_ROW = "where J in range(ptr[R], ptr[R + 1])"
RAGGED = {
    "matrix by vector": Case(
        f"y[R] +=! val[J] * x[col[J]] {_ROW}",
        _sparse(x="9"),
        lambda ptr, val, col, x: _each_row(ptr, lambda _, own: val[own] @ x[col[own]]),
    ),
    "matrix by matrix": Case(
        f"s[R, D] +=! val[J] * x[col[J], D] {_ROW}; y[R, D] = s[R, D] * scale[R]",
        _sparse(x="9t", scale="d"),
        lambda ptr, val, col, x, scale: _each_row(ptr, lambda row, own: val[own] @ x[col[own]] * scale[row]),
    ),
    "transposed": Case(
        f"y[C] = x[0] * 0 where C in 9; y[col[J]] +=. val[J] * x[R] {_ROW}", _sparse(x="d"), _transposed
    ),
    "max": Case(
        f"y[R] max=! val[J] * x[K] {_ROW}",
        _sparse(x="2"),
        lambda ptr, val, x, **_: _each_row(ptr, lambda _, own: np.outer(val[own], x).max(initial=-np.inf)),
    ),
    "argmax": Case(
        f"y[R] argmax=! -inf if val[J] < 0.75 else round(val[J] * 8) {_ROW}",
        _sparse(),
        lambda ptr, val, **_: _each_row(
            ptr, lambda _, own: own.start + np.argmax([*np.where(val < 0.75, -1, np.round(val * 8))[own], -2])
        ),
        False,
    ),
    "softmax of neighbours": Case(
        f"l[R] logsumexp=! val[J] {_ROW}; y[R] +=! exp(val[J] - l[R]) * x[col[J]] {_ROW}",
        _sparse(x="9"),
        lambda ptr, val, col, x: _each_row(
            ptr, lambda _, own: np.exp(val[own]) @ x[col[own]] / max(np.exp(val[own]).sum(), 1e-9)
        ),
    ),
    "lengths": Case(
        "y[R] *=! 1 + x[R, J] / 8 where J in range(used[R])",
        plus(floats(x="dt"), used=lambda rng, b, t, d: rng.integers(0, t + 1, d)),
        lambda x, used: np.array([np.prod(1 + row[:n] / 8) for row, n in zip(x, used)]),
    ),
    "no dimension": Case(
        "y[R] +=! x[R] * J where J in range(R, 2 * R)",
        floats(x="d"),
        lambda x: x * [sum(range(r, 2 * r)) for r in range(len(x))],
    ),
}


def largest(x, count):
    """NaN comes first, and of equals the first."""
    return np.lexsort((np.where(x != x, 0, -x.astype(float)), x == x))[..., :count]


def _with_ties(rng, b, t, d):
    return {"x": rng.choice([-np.inf] * 9 + [np.nan, np.inf, -0.0, *range(9)], (b, t + 5))}


RANKINGS = {
    "top": Case("i[T, J] argtop=! x[T, E] where J in 5", _with_ties, lambda x: largest(x, 5), False),
    "of two axes": Case(
        "i[J, N] argtop=! -abs(x[T, N, K]) where J in 2, T in x.size(0)",
        lambda rng, b, t, d: {"x": rng.integers(-9, 9, (t + 1, d, 2))},
        lambda x: largest(-abs(x).swapaxes(0, 1).reshape(x.shape[1], -1), 2).T,
        False,
    ),
    "routing": Case(
        "i[T, J] argtop=! x[T, E] where J in 3; y[T, J] = 2 * x[T, i[T, J]]",
        floats(x="t8"),
        lambda x: -2 * np.sort(-x)[:, :3],
    ),
}
CASES = SCANS | RECURRENCES | RAGGED | RANKINGS


def check(case, op, arrays):
    """Floats are given as float32, and compared with loops in float64."""
    given = {name: x.astype(np.float32) if x.dtype.kind == "f" else x for name, x in arrays.items()}
    expected = case.expected(**{name: x.astype(arrays[name].dtype) for name, x in given.items()})
    found = op(**{name: given[name] for name in op._script.parameters})
    assert found.shape == expected.shape and (found.dtype.kind == expected.dtype.kind or not found.size)
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=1) if found.dtype.kind == "f" else 0
    np.testing.assert_allclose(found.astype(float), expected.astype(float), rtol=0, atol=2e-5 * scale)
