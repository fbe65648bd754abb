"""Operators beyond the yardstick: quantised products, and variants of attention. Each has one peer."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

from benchmarks.operators import Input, Operator

Calls = list[Callable[[], Tensor]]
_MOST_SCORES = 1 << 27  # that the reference holds at once


@dataclass(frozen=True, kw_only=True)
class Extra(Operator):
    """`torch_fn` is only the reference here: it gives float64."""

    peer: str
    prepare: Callable[..., Calls]  # from the inputs, the ways to call the peer; the fastest counts
    reports_memory: bool = False


def _gemm_fp8(m: int, k: int, n: int) -> Extra:
    def prepare(a: Tensor, b: Tensor, sa: Tensor, sb: Tensor) -> Calls:
        return [partial(torch._scaled_mm, a, b.T, sa[:, None], sb[None], out_dtype=torch.bfloat16)]

    return Extra(
        "gemm_fp8",
        "extra",
        "t[M, N] +=! a[M, K] * b[N, K]; c[M, N]: bfloat16 = t[M, N] * sa[M] * sb[N]",
        {
            "a": Input("float8_e4m3fn", (m, k)),
            "b": Input("float8_e4m3fn", (n, k)),
            "sa": Input("float32", (m,)),
            "sb": Input("float32", (n,), scale=k**-0.5),
        },
        lambda a, b, sa, sb: (a.double() @ b.double().T) * sa[:, None] * sb,
        2 * m * k * n,
        peer="`torch._scaled_mm`",
        prepare=prepare,
    )


def dequantised(q: Tensor, s: Tensor) -> Tensor:
    """[K, N] in float32, which holds it exactly."""
    shifts = torch.arange(0, 32, 4, device=q.device, dtype=torch.int32)[:, None]
    weights = ((q[:, None] >> shifts) & 15) - 8
    return (weights.reshape(len(s), -1, s.shape[1]) * s[:, None].float()).flatten(0, 1)


def _gemm_int4(m: int, k: int, n: int) -> Extra:
    def prepare(x: Tensor, q: Tensor, s: Tensor) -> Calls:
        w = dequantised(q, s).to(x.dtype)
        return [partial(torch.matmul, x, layout) for layout in (w, w.T.contiguous().T)]

    return Extra(
        "gemm_int4",
        "extra",
        "y[M, N] +=! x[M, K] * s[K // 128, N] * (bitwise_and(q[K // 8, N] >> (K % 8 * 4), 15) - 8)",
        {
            "x": Input("bfloat16", (m, k)),
            "q": Input("int32", (k // 8, n)),
            "s": Input("bfloat16", (k // 128, n), scale=0.01),
        },
        lambda x, q, s: x.double() @ dequantised(q, s).double(),
        peer="bfloat16 `x @ w`",
        prepare=prepare,
    )


def _within(window: int, query: Tensor, key: Tensor) -> Tensor:
    return (key <= query) & (query - key < window)


def _exact_attention(window: int | None, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """A query sees `window` keys, up to its own; or all keys, without a window."""
    group, length = q.shape[1] // k.shape[1], k.shape[2]
    result = torch.empty(q.shape, dtype=torch.float64, device=q.device)
    queries, keys = (torch.arange(x.shape[2], device=q.device) for x in (q, k))
    step = max(1, _MOST_SCORES // (group * length))
    for batch in range(len(q)):
        for head in range(k.shape[1]):
            for first in range(0, len(queries), step):
                part = batch, slice(head * group, (head + 1) * group), slice(first, first + step)
                scores = (q[part].double() * q.shape[3] ** -0.5) @ k[batch, head].double().T
                if window:
                    scores.masked_fill_(~_within(window, queries[part[2], None], keys), -torch.inf)
                result[part] = scores.softmax(2) @ v[batch, head].double()
    return result


def _attention(name: str, q: tuple[int, ...], kv: tuple[int, ...], window: int | None = None) -> Extra:
    slides = window is not None and window < kv[2]
    head = "H" if q[1] == kv[1] else f"H // {q[1] // kv[1]}"
    seen = f"K <= Q, Q - K < {window}" if slides else "K <= Q"
    score = f"p[B, H, Q, K] * {q[3] ** -0.5}"

    def flex(q: Tensor, k: Tensor, v: Tensor) -> Calls:
        def mask(batch: Tensor, head: Tensor, query: Tensor, key: Tensor) -> Tensor:
            return _within(window, query, key)

        blocks = create_block_mask(mask, None, None, q.shape[2], k.shape[2], device=q.device)
        return [partial(torch.compile(flex_attention, dynamic=False), q, k, v, block_mask=blocks)]

    def sdpa(q: Tensor, k: Tensor, v: Tensor) -> Calls:
        options = {"is_causal": window is not None, "enable_gqa": q.shape[1] != k.shape[1]}
        return [partial(F.scaled_dot_product_attention, q, k, v, **options)]

    return Extra(
        name,
        "extra",
        f"p[B, H, Q, K] +=! q[B, H, Q, D] * k[B, {head}, K, D];"
        f"s[B, H, Q, K] = {f'({score}).when([{seen}], -inf)' if window else score};"
        "m[B, H, Q] >=! s[B, H, Q, K]; z[B, H, Q] +=! exp(s[B, H, Q, K] - m[B, H, Q]);"
        f"o[B, H, Q, D] +=! exp(s[B, H, Q, K] - m[B, H, Q]) / z[B, H, Q] * v[B, {head}, K, D]",
        {"q": Input("bfloat16", q), "k": Input("bfloat16", kv), "v": Input("bfloat16", kv)},
        partial(_exact_attention, window),
        peer="compiled FlexAttention" if slides else "SDPA",
        prepare=flex if slides else sdpa,
        reports_memory=True,
    )


def extras(size: str) -> list[Extra]:
    """At "cuda" size or "tiny". There are none at "cpu" size."""
    if size == "cpu":
        return []

    def pick(cuda, tiny):
        return cuda if size == "cuda" else tiny

    usual, long = pick((4, 16, 4096, 128), (1, 2, 256, 32)), pick((1, 8, 32768, 128), (1, 2, 50, 16))
    return [
        _gemm_fp8(*pick((4096, 4096, 4096), (16, 32, 48))),
        _gemm_int4(*pick((16, 8192, 28672), (3, 256, 9))),
        _attention("window_attention", usual, usual, window=pick(1024, 9)),
        _attention(
            "decode_attention",
            pick((4, 32, 1, 128), (2, 4, 1, 16)),
            pick((4, 8, 32768, 128), (2, 2, 37, 16)),
        ),
        _attention("long_attention", long, long, window=long[2]),
    ]
