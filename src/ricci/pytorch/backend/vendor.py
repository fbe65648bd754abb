"""Where the vendor's library, through ATen, is so much faster that it is worth the fusion that it costs.

`python -m benchmarks.vendor` measures these cases, and docs/models.md has the figures.
"""

import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node
from torch.fx.node import map_arg

from ricci.pytorch.backend.lowerings.attention_dropout import CUDA_KERNELS, by_name
from ricci.pytorch.backend.lowerings.table import aten

_FEWEST_PRODUCTS = {"cpu": 2**24, "cuda": 2**29}  # a call must last longer than the host takes to make it
_FEWEST_ROWS = 16  # with fewer, a product waits for memory whoever makes it

_MATMULS = {aten.mm.default, aten.bmm.default, aten.addmm.default, aten.baddbmm.default}
_CONVOLUTIONS = {aten.convolution.default, aten.convolution_backward.default}
_ATTENTION, _ATTENTION_GRADIENTS = (
    {getattr(aten, f"_scaled_dot_product_{kernel}{suffix}").default for kernel in CUDA_KERNELS}
    for suffix in ("", "_backward")
)


def is_faster(node: Node) -> bool:
    operator: Any = node.target
    if operator not in _MATMULS | _CONVOLUTIONS | _ATTENTION | _ATTENTION_GRADIENTS:
        return False
    args: Any = map_arg(node.args, lambda source: source.meta["val"])
    if args[0].device.type not in _FEWEST_PRODUCTS:  # Ricci's own device has no vendor
        return False
    if operator in _MATMULS:
        return _is_faster_matmul(*args[-2:])
    given = by_name(operator, args, dict(node.kwargs))
    if operator in _CONVOLUTIONS:
        output = given.get("grad_output", node.meta["val"])
        return _is_faster_convolution(given, output)
    # The forward half goes where the backward one does, which is what reads its sums.
    trains = operator in _ATTENTION_GRADIENTS or any(user.args[1:] == (1,) for user in node.users)
    return bool(trains or given.get("dropout_p")) and is_large_attention(given["query"], given["key"])


def _count(sizes: Iterable[int | torch.SymInt]) -> int:
    return math.prod(size if isinstance(size, int) else int(size.node.hint or 1) for size in sizes)


def _has_own_units(x: Tensor) -> bool:
    """Whether the device may multiply this type on units for which Ricci generates no code."""
    if x.is_cuda:
        return x.dtype is torch.float64
    return x.dtype is torch.bfloat16 and bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def _is_faster_matmul(a: Tensor, b: Tensor) -> bool:
    is_large = _count([*a.shape, b.shape[-1]]) >= _FEWEST_PRODUCTS[a.device.type]
    return (
        _has_own_units(a) and is_large and min(_count(a.shape[-2:-1]), _count(b.shape[-1:])) >= _FEWEST_ROWS
    )


def _is_faster_convolution(given: dict[str, Any], output: Tensor) -> bool:
    weight, narrow = given["weight"], given["input"] if given["transposed"] else output
    is_dense_float = weight.is_cuda and weight.dtype is torch.float32 and _count(weight.shape[1:2]) > 1
    is_large = _count([*narrow.shape, *weight.shape[1:]]) >= _FEWEST_PRODUCTS[weight.device.type]
    return is_large and (is_dense_float or _has_own_units(weight))


def is_large_attention(query: Tensor, key: Tensor) -> bool:
    is_plain = query.is_cuda and not query.is_nested
    return is_plain and _count([*query.shape, key.shape[-2]]) >= _FEWEST_PRODUCTS["cuda"]
