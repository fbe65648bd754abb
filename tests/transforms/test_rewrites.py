"""Passes keep results, in the cases where they are most easily lost."""

from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any

import numpy as np
import pytest

import ricci
from tests.support.parameters import choosing

SOFTMAX = "m[N] >=! x[N, C]; s[N] +=! exp(x[N, C] - m[N]); y[N, C] = exp(x[N, C] - m[N]) / s[N]"


def _in_shares(shares: int) -> AbstractContextManager[None]:
    return choosing(lambda schedule: replace(schedule.default(), shares=shares if schedule.nest.folds else 1))


def test_online_softmax_keeps_infinities_and_nan(compiled_target: str) -> None:
    x = np.random.default_rng(0).normal(size=(5, 300_007)).astype(np.float32)
    x[0, :-2], x[1], x[2, 77], x[3, 99_999] = -np.inf, -np.inf, np.inf, np.nan
    op = ricci.op(SOFTMAX, outputs=["s", "y"], target=compiled_target)
    assert "online softmax" in op.explain(x).kernels[0].reductions
    for got, expected in zip(op(x), ricci.op(SOFTMAX, outputs=["s", "y"], target="reference")(x)):
        np.testing.assert_allclose(got, expected, rtol=1e-4)


def test_on_a_cpu_a_row_keeps_its_exponentials_unless_cores_share_it() -> None:
    many, one = (ricci.op(SOFTMAX, [f"x=float32[{rows}, 200000]"]).explain().kernels for rows in (4096, 1))
    assert [(kernel.reductions, kernel.shared_bytes // 4000) for kernel in many] == [(["max", "sum"], 200)]
    assert len(one) <= 3


def test_on_a_cpu_only_a_few_long_rows_are_kept() -> None:
    terms = " + ".join(f"exp(x[N, C] / {i})" for i in range(2, 14))
    op = ricci.op(f"s[N] +=! {terms}; y[N, C] = ({terms}) / s[N]", ["x=float32[4096, 200000]"])
    assert 0 < op.explain().kernels[0].shared_bytes <= 4 << 20


@pytest.mark.parametrize("rows", [1, 5])
def test_a_merge_of_shares_may_be_split_again(rows: int, compiled_target: str) -> None:
    x = np.arange(rows * 300, dtype=np.int32).reshape(rows, 300)
    with _in_shares(3):
        np.testing.assert_array_equal(ricci.op("y[N] +=! x[N, C]", target=compiled_target)(x), x.sum(1))


def test_a_write_with_an_axis_of_one_point_sees_old_values(target: str) -> None:
    x = np.arange(7, dtype=np.float32)[None]
    ricci.op("x[B, N] =. x[B, 6 - N]", target=target)(x)
    assert x.tolist() == [[6, 5, 4, 3, 2, 1, 0]]


def test_a_read_does_not_move_past_a_write(target: str) -> None:
    x = np.arange(5, dtype=np.float32)
    y = ricci.op("old[N] = x[N] * 2; x[N] =. 1; y[N] = old[N] + x[N]", target=target)(x)
    assert y.tolist() == [1, 3, 5, 7, 9]


def test_colliding_sums_into_a_narrow_float_round_once(target: str) -> None:
    total = np.zeros(2, np.float16)
    ricci.op("t[i[N]] +=. 1", target=target)(total, np.zeros(5000, np.int32))
    assert total.tolist() == [5000, 0]


def test_a_sum_of_a_whole_contraction(target: str) -> None:
    a, b = np.arange(9 * 20).reshape(1, 9, 20) % 5, np.arange(20 * 11).reshape(20, 11) % 3
    op = ricci.op("c[B, M, N] >=! a[B, M, K] + b[K, N]; y[B] +=! c[B, M, N]", target=target)
    assert op(a, b).tolist() == [(a[0, :, :, None] + b).max(1).sum()]


def test_a_split_that_lets_axes_merge(compiled_target: str) -> None:
    """Only the epilogue keeps B and C apart, so the kernel for the shares has fewer axes than the whole."""
    x, w = np.arange(6 * 7 * 100).reshape(6, 7, 100), np.arange(700).reshape(100, 7)
    op = ricci.op("t[B, C] +=! x[A, B, C]; y[B, C] = t[B, C] * w[C, B]", target=compiled_target)
    with _in_shares(2):
        np.testing.assert_array_equal(op(x, w), x.sum(0) * w.T)


@pytest.mark.parametrize(
    ("table", "rows"),
    [
        ("t[V, D] = x[0, D] * 2 where V in 5", 1),
        ("t[V, D] = x[V, D] * 2", 1),
        ("t[V, D] = x[V // 8, D] * 2 where V in 5", 3),
    ],
)
def test_an_index_that_an_inlined_map_ignores_is_still_checked(table: str, rows: int, target: str) -> None:
    op, x = ricci.op(f"{table}; y[B, D] = t[i[B], D]", target=target), np.ones((rows, 3), np.float16)
    assert op(x, np.array([0, 0])).tolist() == [[2, 2, 2]] * 2
    with pytest.raises(IndexError, match="dimension 0 of `t`"):
        op(x, np.array([0, 7]))


@pytest.mark.parametrize(("operator", "reduce"), [("+=!", np.sum), ("argmax=!", np.argmax)])
@pytest.mark.parametrize("channels", [27, 26])
def test_a_grouped_product(operator: str, reduce: Any, channels: int, compiled_target: str) -> None:
    """It is a contraction if the groups are whole."""
    random = np.random.default_rng(0)
    x, w = random.integers(-9, 9, (1, 3 * 5, 20)), random.integers(-9, 9, (channels, 5))
    text = f"t[B, O, P] {operator} x[B, O // 9 * 5 + C, P] * w[O, C]; y[B, O, P] = t[B, O, P] + O"
    op, o = ricci.op(text, target=compiled_target), np.arange(channels)
    assert (op.explain(x, w).kernels[0].schedule == "contraction") == (channels == 27)
    terms = x.reshape(1, 3, 5, 20)[:, o // 9] * w[:, :, None]
    np.testing.assert_array_equal(op(x, w), reduce(terms, 2) + o[:, None])


@pytest.mark.parametrize("rows", [1, 50])
def test_an_inlined_map_rounds_alike_in_every_kernel(rows: int, compiled_target: str) -> None:
    text = (
        "t[N, C] = x[N] * z[N] + b[N, C]; m[N] >=! t[N, C]; k[N] argmax=! t[N, C]; y[N] = t[N, k[N]] == m[N]"
    )
    op = ricci.op(text, target=compiled_target)
    for values in np.random.default_rng(0).normal(size=(20, rows, 52)).astype(np.float32):
        assert op(values[:, 0].copy(), values[:, 1].copy(), values[:, 2:].copy()).all()
