"""Lets PyTorch's recurrent layers be traced."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import torch
from torch.overrides import TorchFunctionMode

_LSTMS = torch.lstm, torch.ops.aten.lstm.input  # from a module, and from an exported program
_patching = threading.RLock()  # patches must be undone in order


@contextmanager
def traceable_recurrences() -> Iterator[None]:
    """On CUDA a layer would move its weights into one buffer for cuDNN, which needs their addresses."""
    with _patching, patch.object(torch.nn.RNNBase, "flatten_parameters", lambda _: None), _EagerLstmStates():
        yield


class _EagerLstmStates(TorchFunctionMode):
    """PyTorch 2.11 traces the last states with one dimension too many."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = function(*args, **kwargs or {})
        if function not in _LSTMS:
            return result
        output, *states = result
        return output, *(state.squeeze(1) if state.dim() == 4 else state for state in states)
