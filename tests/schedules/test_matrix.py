from dataclasses import replace
from random import Random

import numpy as np
import pytest
from ml_dtypes import bfloat16, float8_e4m3fn

import ricci
from ricci.compilation.pipeline import schedules_of
from ricci.errors import LimitError
from ricci.transforms import packing
from ricci.tuning import records, store
from tests.support.effort import seeded
from tests.support.parameters import choosing, matrix_mix, with_two_stages
from tests.support.products import CASES


def _run(case, sizes, target, seed=0):
    arrays, op = case.draw(sizes, seed), ricci.op(case.text, target=target, **case.options)
    case.check(arrays, op(*arrays))
    return op.explain(*arrays)


@pytest.mark.parametrize("name", CASES)
def test_products_run_on_matrix_units(name, matrix_target):
    report = _run(CASES[name], (144, 112, 160), matrix_target)
    assert report.kernels[0].schedule == "matrix contraction"


@seeded(8)
def test_any_sizes_and_parameters_are_right(matrix_target, seed):
    rng = Random(f"{matrix_target} {seed}")
    name, unit = rng.choice(list(CASES)), rng.choice([1, 2, 16, 16, 16])
    sizes = tuple(unit * -(-rng.randint(16, 330) // unit) for _ in range(3))
    with choosing(matrix_mix(rng)):
        try:
            _run(CASES[name], sizes, matrix_target, seed)
        except LimitError as error:
            assert "shared memory" in str(error)
        except Exception as error:
            error.add_note(f"{name} at {sizes}")
            raise


PRODUCT = "c[M, N]: float32 +=! a[M, K] * b[N, K]"


def _normal(*shape, dtype=bfloat16, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def _exact(a, b):
    with np.errstate(invalid="ignore"):
        return a.astype(np.float64) @ b.astype(np.float64).T


@pytest.mark.parametrize(
    "name", ["MK KN", "uint8, transposed", "tf32", "gated", "convolution", "channels first"]
)
def test_badly_laid_out_operands_are_copied_first_where_that_pays(name, matrix_target, monkeypatch):
    monkeypatch.setattr(packing, "_FEWEST_PRODUCTS", 0)
    monkeypatch.setattr(packing, "_FEWEST_USES", 0)
    *copies, kernel = _run(CASES[name], (77, 45, 91), matrix_target).kernels
    assert copies and kernel.schedule == "matrix contraction" and not kernel.missed


def test_a_slower_path_is_reported(matrix_target):
    (kernel,) = _run(CASES["MK KN"], (32, 32, 33), matrix_target).kernels
    assert [missed[:26] for missed in kernel.missed] == ["`a` goes through registers"]


def test_an_operand_is_stored_narrow_by_the_kernel_that_makes_it(matrix_target):
    op = ricci.op(
        "h[M, F] +=! x[M, K] * u[F, K]; y[M, N] +=! max(h[M, F] + b[F], 0) * v[N, F]", target=matrix_target
    )
    x, u, b, v = _normal(64, 32), _normal(48, 32), _normal(48), _normal(320, 48)
    hidden = np.maximum(_exact(x, u) + b.astype(np.float64), 0).astype(bfloat16)
    np.testing.assert_allclose(op(x, u, b, v).astype(np.float64), _exact(hidden, v), rtol=2**-7, atol=0.1)
    report = op.explain(x, u, b, v)
    assert len(report.kernels) == 2 and report.arena_bytes == 2 * 64 * 48


def test_a_packed_operand_may_have_a_batch_of_one(matrix_target):
    text = "h[B, M, F] +=! x[B, M, K] * u[F, K]; y[B, M, N]: float32 +=! h[B, M, F] * v[N, F]"
    x, u, v = _normal(1, 24, 16), _normal(32, 16), _normal(264, 32)
    expected = _exact(_exact(x[0], u).astype(bfloat16), v)
    np.testing.assert_allclose(ricci.op(text, target=matrix_target)(x, u, v)[0], expected, atol=0.1)


def test_float32_is_rounded_only_where_that_is_allowed(matrix_target):
    a, b = (_normal(size, 64, dtype=np.float32) for size in (32, 48))
    np.testing.assert_allclose(ricci.op(PRODUCT, target=matrix_target)(a, b), _exact(a, b), atol=2e-5)
    np.testing.assert_allclose(
        ricci.op(PRODUCT, target=matrix_target)(a, b.astype(bfloat16)),
        _exact(a, b.astype(bfloat16)),
        atol=2e-5,
    )
    # To the nearest: cutting digits off would shrink every product.
    a, b = np.full((32, 64), 1 + 7 / 2**13, np.float32), np.ones((48, 64), np.float32)
    assert (ricci.op(PRODUCT, target=matrix_target, tf32=True)(a, b) == 64 * (1 + 1 / 2**10)).all()


def test_a_float16_operand_keeps_the_scale_that_brings_it_into_range(matrix_target):
    op = ricci.op("c[M, N] +=! x[M, K] * r[M] * g[K] * w[N, K]", target=matrix_target)
    x, r, g = (
        np.full(shape, value, np.float16) for shape, value in [((24, 32), 2**15), (24, 2**-14), (32, 4)]
    )
    assert (op(x, r, g, np.ones_like(x)) == 8 * 32).all()
    assert op.explain(x, r, g, x).kernels[0].schedule == "matrix contraction"


def test_a_mask_may_repeat_along_the_sum(matrix_target):
    op = ricci.op(PRODUCT.replace("a[M, K]", "a[M, K].when([K % 2 == 0], 0.0)"), target=matrix_target)
    a, b = _normal(24, 32), _normal(16, 32)
    np.testing.assert_allclose(op(a, b), _exact(a[:, ::2], b[:, ::2]), atol=1e-4)


def test_long_float8_sums_keep_the_digits_of_float32(matrix_target):
    a, b = (np.abs(_normal(size, 8192, dtype=float8_e4m3fn)) for size in (16, 32))
    np.testing.assert_allclose(ricci.op(PRODUCT, target=matrix_target)(a, b), _exact(a, b), rtol=1e-3)


@pytest.mark.parametrize("depth", [40, 41])
def test_padding_makes_no_nan_and_hides_none(matrix_target, depth):
    a, b = _normal(20, depth), _normal(24, depth)
    a[1, -1], a[2, 0], b[3, -1] = np.inf, np.nan, -np.inf
    np.testing.assert_allclose(ricci.op(PRODUCT, target=matrix_target)(a, b), _exact(a, b), atol=1e-4)
    # At a padding point these operands would be infinite.
    op = ricci.op(
        "c[M, N]: float32 +=! exp2(1 / abs(a[M, K])) * exp2(1 / abs(b[N, K]))", target=matrix_target
    )
    assert (op(np.ones_like(a), np.ones_like(b)) == 4 * depth).all()


def test_one_kernel_serves_many_sizes(matrix_target):
    op = ricci.op(
        "c[B, M, N] +=! a[B, M, K] * b[B, N, K]",
        ["a=float16[B, M:300, K:300]", "b=float16[B, N:300, K]"],
        target=matrix_target,
    )
    for batch, m, n, k in [(2, 136, 264, 72), (3, 24, 40, 296), (1, 296, 24, 24), (2, 0, 8, 8), (2, 8, 8, 0)]:
        a, b = _normal(batch, m, k, dtype=np.float16), _normal(batch, n, k, dtype=np.float16)
        np.testing.assert_allclose(op(a, b), list(map(_exact, a, b)), rtol=2**-10, atol=1e-3)


def test_a_stray_row_is_reported(matrix_target):
    a, rows, b = CASES["gathered"].draw((40, 24, 32), 0)
    rows[-1] = 3
    with pytest.raises(IndexError):
        ricci.op(CASES["gathered"].text, target=matrix_target)(a, rows, b)


@pytest.mark.gpu
@pytest.mark.parametrize("target", ["cuda", "cuda:sm_80"])
@pytest.mark.parametrize("sizes", [(1001, 777, 1555), (33, 4099, 2047), (2056, 1032, 520)])
@pytest.mark.parametrize("view", ["whole", "shifted", "padded", "transposed"])
def test_large_odd_views_agree_with_float64(target, sizes, view):
    import torch

    def operand(rows, columns):
        whole = torch.randn(rows + 9, columns // 8 * 8 + 16, device="cuda").bfloat16()
        views = {
            "whole": lambda: whole[:rows, :columns].contiguous(),
            "shifted": lambda: whole[1 : rows + 1, 1 : columns + 1],
            "padded": lambda: whole[8 : rows + 8, 8 : columns + 8],
            "transposed": lambda: whole[:rows, :columns].T.contiguous().T,
        }
        return views[view]()

    m, n, k = sizes
    op = ricci.op(PRODUCT, target=target)
    for _ in range(2):  # at other addresses
        a, b = operand(m, k), operand(n, k)
        torch.testing.assert_close(op(a, b).double(), a.double() @ b.double().T, rtol=1e-4, atol=2e-3)


@pytest.mark.gpu
@pytest.mark.parametrize("target", ["cuda", "cuda:sm_80"])
@pytest.mark.parametrize("name", ["MK KN", "scaled float8", "int4", "convolution"])
def test_rings_are_reused_on_hardware(target, name):
    """Also for compute-sanitizer, which sees a race only where a stage is filled twice."""
    with choosing(with_two_stages):
        _run(CASES[name], (400, 4800, 640), target)


def test_tuned_parameters_survive_a_round_trip_through_a_file(tmp_path, monkeypatch):
    monkeypatch.setenv("RICCI_HOME", str(tmp_path))
    op = ricci.op(PRODUCT, ["a=bfloat16[512, 512]", "b=bfloat16[512, 512]"], target="cuda:sm_90a")
    preview = op._variants.preview((), {})
    (schedule,) = schedules_of(preview.variant.program, preview.target)
    tuned = replace(schedule.default(), arrangement=schedule.choices()["arrangement"][0], cluster=(1, 2))
    store.save([records.record_of(schedule, preview.target, tuned, 1e-6, 2e-6)])
    assert tuned != schedule.default() and records.recorded(schedule, preview.target) == tuned


@pytest.mark.parametrize("columns", [257, 391])
def test_rows_that_start_at_odd_places_leave_through_shared_memory(columns, matrix_target):
    op = ricci.op("c[B, M, N] +=! a[B, M, K] * b[N, K]", target=matrix_target)
    a, b = np.sign(_normal(2, 77, 32)), np.sign(_normal(columns, 32))
    np.testing.assert_array_equal(op(a, b).astype(np.float64), _exact(a, b))
    assert "result" in op.source(a, b)


def test_three_channels_on_a_side_are_padded(matrix_target, monkeypatch):
    monkeypatch.setattr(packing, "_FEWEST_PRODUCTS", 0)
    monkeypatch.setattr(packing, "_FEWEST_USES", 0)
    text = "w[O, R, S, C]: float32 +=! y[N, H, W, O] * x[N, H + R, W + S, C] where R in 3, S in 3"
    y, x = np.sign(_normal(2, 9, 7, 16)), np.sign(_normal(2, 11, 9, 3))
    op = ricci.op(text, target=matrix_target)
    np.testing.assert_array_equal(op(y, x), ricci.op(text, target="reference")(y, x))
    (product,) = (kernel for kernel in op.explain(y, x).kernels if kernel.schedule == "matrix contraction")
    assert not product.missed
