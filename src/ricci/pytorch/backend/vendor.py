"""Where the vendor's library, through ATen, is faster than generated kernels. See docs/models.md."""

import torch
from torch.fx import Node

from ricci.pytorch.backend.lowerings.table import aten

_CONVOLUTIONS = {aten.convolution, aten.convolution_backward}


def is_faster(node: Node, device: torch.device) -> bool:
    packet = getattr(node.target, "overloadpacket", None)
    return packet in _CONVOLUTIONS and False
