"""Attention with dropout becomes a pair of operators that take a seed, and so make the same mask.

ATen's pair passes on the state of its own generator, which means nothing to generated kernels. As operators
of their own, neither half can go to ATen without the other, and checkpointing can run the first again.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch._decomp import meta_table

from ricci.ir.dtypes import INT64
from ricci.pytorch.backend.lowerings.table import aten

CUDA_KERNELS = ("flash_attention", "efficient_attention", "cudnn_attention")

_SETTINGS = "Tensor? attn_bias, Tensor seed, float dropout_p, bool is_causal, float? scale"
_LIBRARY: Any = torch.library.Library("ricci", "FRAGMENT")  # type: ignore[no-untyped-call]
_LIBRARY.define(f"attention(Tensor query, Tensor key, Tensor value, {_SETTINGS}) -> (Tensor, Tensor)")
_LIBRARY.define(
    "attention_backward(Tensor gradient, Tensor query, Tensor key, Tensor value, Tensor out,"
    f" Tensor logsumexp, {_SETTINGS}, bool for_bias) -> Tensor[]"
)
FORWARD, BACKWARD = torch.ops.ricci.attention.default, torch.ops.ricci.attention_backward.default

_SEED_SHAPE = (1, 1)  # ATen's never have this rank, so a backward pass can tell who ran the forward one


def by_name(operator: Any, args: tuple[Any, ...], named: dict[str, Any]) -> dict[str, Any]:
    """The kernels take the same settings, in different places."""
    return {argument.name: value for argument, value in zip(operator._schema.arguments, args)} | named


@torch.library.register_fake(FORWARD, lib=_LIBRARY)  # type: ignore[untyped-decorator]
def _forward_shapes(query: Tensor, key: Tensor, value: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    sums = query.new_empty(query.shape[:-1], dtype=torch.promote_types(query.dtype, torch.float32))
    return query.new_empty((*sums.shape, value.shape[-1])), sums


@torch.library.register_fake(BACKWARD, lib=_LIBRARY)  # type: ignore[untyped-decorator]
def _backward_shapes(_: Tensor, query: Tensor, key: Tensor, value: Tensor, *rest: Any) -> list[Tensor]:
    gradients = [torch.empty_like(operand) for operand in (query, key, value)]
    return [*gradients, query.new_empty((*query.shape[:-1], key.shape[2]))] if rest[-1] else gradients


def _settings(given: dict[str, Any], seed: Tensor) -> tuple[Any, ...]:
    return given.get("attn_bias"), seed, given["dropout_p"], given.get("is_causal", False), given.get("scale")


def _forward(operator: Any, *args: Any, **named: Any) -> Any:
    given = by_name(operator, args, named)
    query, key, value = given["query"], given["key"], given["value"]
    is_plain = not (given.get("return_debug_mask") or query.is_nested or torch.version.hip)
    if not (given.get("dropout_p") and is_plain and query.dim() == 4):
        return NotImplemented
    if 0 in (query.numel(), key.numel(), value.numel()) or query.shape[0] != key.shape[0]:
        return NotImplemented
    seed = aten.randint.low(*INT64.limits, _SEED_SHAPE, device=query.device)
    output, sums = FORWARD(query, key, value, *_settings(given, seed))
    like, _, *others = meta_table[operator](*args, **named)  # later views count on ATen's strides
    return aten.copy(like, output), sums, *(seed if isinstance(part, Tensor) else part for part in others)


def _backward(operator: Any, *args: Any, **named: Any) -> Any:
    given = by_name(operator, args, named)
    seed = given["philox_seed"]
    if seed is None or seed.dim() != len(_SEED_SHAPE):
        return NotImplemented
    saved = (given[name] for name in ("query", "key", "value", "out", "logsumexp"))
    for_bias = given.get("attn_bias") is not None and any(given.get("grad_input_mask", ())[3:])
    gradients = BACKWARD(args[0], *saved, *_settings(given, seed), for_bias)
    return (*gradients, None)[: len(operator._schema.returns)]


DECOMPOSITIONS: dict[Any, Callable[..., Any]] = {}
for _kernel in CUDA_KERNELS:
    for _suffix, _rule in (("", _forward), ("_backward", _backward)):
        _operator = getattr(aten, f"_scaled_dot_product_{_kernel}{_suffix}").default
        DECOMPOSITIONS[_operator] = partial(_rule, _operator)
