"""Sorts a graph's operators into those that are lowered, and those that PyTorch runs."""

import operator
from collections.abc import Iterable
from typing import Any, NamedTuple

import torch
from torch.fx import Graph, Node

from ricci.ir.dtypes import TENSOR_TYPES, DType
from ricci.notation.limits import HIGHEST_RANK
from ricci.pytorch.backend import vendor
from ricci.pytorch.backend.execution import open_device
from ricci.pytorch.backend.lowerings import LOWERINGS
from ricci.pytorch.backend.lowerings.table import Kind, Lowering
from ricci.pytorch.backend.options import Options
from ricci.pytorch.backend.plan import leaves
from ricci.runtime.arrays.tensors import OWN_DEVICE

DTYPES: dict[torch.dtype, DType] = {getattr(torch, name): dtype for name, dtype in TENSOR_TYPES.items()}
HOST = torch.device("cpu")
VENDOR = "the vendor's library is faster"
LACKING_TYPE = "a tensor has the type"

_ITEM = {kind: Lowering(lambda _, parts, i: parts[i], kind, ()) for kind in (Kind.VIEW, Kind.OTHER)}


class Choices(NamedTuple):
    device: torch.device
    lowered: dict[Node, Lowering]
    reasons: dict[Node, str]  # for the other operators


def tensors_of(node: Node) -> list[torch.Tensor]:
    return [leaf for leaf in leaves(node.meta.get("val")) if isinstance(leaf, torch.Tensor)]


def device_among(values: Iterable[Any]) -> torch.device:
    """Where the kernels of a graph with these values run."""
    devices = (value.device for value in values if isinstance(value, torch.Tensor))
    return next((device for device in devices if device.type in ("cuda", OWN_DEVICE)), HOST)


def has_float64(device: torch.device) -> bool:
    return device.type != OWN_DEVICE or bool(open_device(device).target.capabilities.has_float64)


def objection(tensor: torch.Tensor, device: torch.device) -> str:
    """Why kernels for the device cannot take the tensor, if they cannot."""
    if tensor.device != device or (device.type == "cuda" and torch.version.hip):
        return f"a tensor is on {tensor.device}"
    if tensor.dtype not in DTYPES or (tensor.dtype is torch.float64 and not has_float64(device)):
        return f"{LACKING_TYPE} {tensor.dtype}"
    if tensor.layout is not torch.strided or tensor.is_nested or tensor.is_neg() or tensor._is_zerotensor():
        return "a tensor is not plainly stored"
    return f"a tensor has more than {HIGHEST_RANK} dimensions" if tensor.dim() > HIGHEST_RANK else ""


def is_host_number(value: Any) -> bool:
    """PyTorch lets such a tensor stand beside those of any device."""
    return isinstance(value, torch.Tensor) and not value.dim() and not objection(value, HOST)


def choose(graph: Graph, options: Options) -> Choices:
    choices = Choices(device_among(tensor for node in graph.nodes for tensor in tensors_of(node)), {}, {})
    for node in graph.nodes:
        if node.target is operator.getitem:
            if whole := choices.lowered.get(node.all_input_nodes[0]):
                choices.lowered[node] = _ITEM[Kind.VIEW if whole.is_view else Kind.OTHER]
        elif node.op == "call_function":
            if reason := _reason(node, choices.device, options):
                choices.reasons[node] = reason
            else:
                choices.lowered[node] = LOWERINGS[node.target]
    return choices


def _reason(node: Node, device: torch.device, options: Options) -> str:
    lowering, results = LOWERINGS.get(node.target), tensors_of(node)
    if lowering is None or not results:
        return "it has no lowering"
    sources = [] if lowering.kind is Kind.SHAPE_ONLY else node.all_input_nodes
    if lowering.operands:  # attention also passes on the state of a generator, in any form
        sources, results = [node.args[place] for place in lowering.operands], results[:1]  # type: ignore[misc]
    read = [tensor for source in sources for tensor in tensors_of(source) if not is_host_number(tensor)]
    if lowering.operands and len({tensor.dtype for tensor in read}) > 1:  # which tracing lets pass
        return "its operands differ in type"
    if reason := next(filter(None, (objection(tensor, device) for tensor in read + results)), ""):
        return reason
    if not lowering.is_view and any(t.is_floating_point() and t.element_size() == 1 for t in results):
        return "a result is in float8"
    return VENDOR if options.vendor and vendor.is_faster(node) else ""
