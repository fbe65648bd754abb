"""Which chains of products become one kernel. `explain` needs no device."""

import numpy as np
import pytest

import ricci
from ricci.compilation import scheduler
from ricci.runtime.report import Report
from ricci.transforms import fusion
from tests.support.attention import VARIATIONS, Sizes

_CAUSAL = VARIATIONS["causal"].text
_CHAIN = "h[M, N] +=! x[M, D] * a[N, D]; y[M, E] +=! max(h[M, N], 0.0) * b[N, E]"
_TARGETS = ["cpu", "cuda:sm_90a"]


def _explain(text: str, shapes: dict[str, str], target: str) -> Report:
    return ricci.op(
        text, [f"{name}=float32[{shape}]" for name, shape in shapes.items()], target=target
    ).explain()


@pytest.mark.parametrize("name", VARIATIONS)
def test_a_variation_is_one_group(name: str, monkeypatch: pytest.MonkeyPatch) -> None:
    variation, groups = VARIATIONS[name], []
    arguments = variation.arguments(Sizes(2, 2, 9, 11, 4, 3))

    def fuse(statements, *others):
        groups.extend(fusion.fuse(statements, *others))
        return []

    monkeypatch.setattr(scheduler, "fuse", fuse)
    ricci.op(variation.text, outputs=variation.outputs, target="cpu").explain(**arguments)
    assert [bool(group.stream) for group in groups] == [True]


@pytest.mark.parametrize("target", _TARGETS)
@pytest.mark.parametrize("length", ["32768", "S:32768"])
def test_memory_is_linear_in_the_sequence(length: str, target: str) -> None:
    report = _explain(_CAUSAL, dict.fromkeys("qkv", f"1, 8, {length}, 64"), target)
    assert (len(report.kernels), report.arena_bytes) == (1, 0)


def test_decoding_splits_the_keys_and_merges_in_one_kernel() -> None:
    text = VARIATIONS["grouped heads"].text
    report = _explain(text, {"q": "1, 4, 1, 64", **dict.fromkeys("kv", "1, 2, 32768, 64")}, "cuda:sm_90a")
    assert [kernel.schedule for kernel in report.kernels] == ["streaming", "rows"]
    assert report.arena_bytes < 4 * 32768 * 4


@pytest.mark.parametrize("target", _TARGETS)
@pytest.mark.parametrize(("width", "schedules"), [(64, ["streaming"]), (1024, ["contraction"] * 2)])
def test_only_a_narrow_chain_streams(width: int, schedules: list[str], target: str) -> None:
    report = _explain(_CHAIN, {"x": f"65536, {width}", **dict.fromkeys("ab", f"512, {width}")}, target)
    assert [kernel.schedule for kernel in report.kernels if kernel.schedule != "rows"] == schedules


def test_a_stream_waits_for_values_that_are_made_or_written_after_its_scores() -> None:
    made = "t[B, H, K, E] +=! k[B, H, K, D] * w[D, E]; v[B, H, K, E] +=. t[B, H, K, E]; o["
    arguments = VARIATIONS["causal"].arguments(Sizes(1, 2, 9, 20, 8, 8)) | {"w": np.eye(8, dtype=np.float32)}
    op, (wanted,) = (
        ricci.op(_CAUSAL.replace("o[", made), target="cpu"),
        VARIATIONS["causal"].expected(
            {"q": arguments["q"], "k": arguments["k"], "v": arguments["v"] + arguments["k"]}
        ),
    )
    np.testing.assert_allclose(op(**arguments), wanted, atol=1e-5)
    assert op.explain(**arguments).kernels[-1].schedule == "streaming"
