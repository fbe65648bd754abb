"""The steps that `autort.export` and `ricci autort` share."""

import os
import re
from collections.abc import Sequence

from ricci import torch_hooks
from ricci.errors import ArgumentError, ArgumentTypeError, UnsupportedError
from ricci.runtime import saved_ops
from ricci.runtime.arrays.libraries import library_of
from ricci.runtime.measuring.tuner import Outcome
from ricci.runtime.op import Op, op_of
from ricci.runtime.variants import Variants

_TUNE = re.compile(r"\s*tune\s*:\s*(\d{1,9})\s*", re.ASCII)


def program_from(ir: str | None, source: str | None) -> str:
    if source is not None:
        raise UnsupportedError(
            "Ricci takes no `source` in CUDA or HLSL. Write the op in index notation, as `ir`."
        )
    if ir is None:
        raise ArgumentTypeError("the program is missing. Give it as `ir`.")
    return ir


def make(ir: str, inputs: Sequence[str] | None, name: str | None) -> Op:
    op = op_of(ir, inputs, name=name, quiet_division=True)
    saved_ops.check_name(op.name)
    return op


def trials_in(config: str | None) -> int:
    """0 for a schedule such as `~N~:[1,256,1]`, whose parameters mean nothing to Ricci's kernels."""
    if config is not None and not isinstance(config, str):
        raise ArgumentTypeError(f"`config` takes a string such as 'tune:5', not {type(config).__name__}")
    if not config or config.lstrip().startswith("~"):
        return 0
    if not (found := _TUNE.fullmatch(config)):
        raise ArgumentError(
            f"`config` is {config!r:.80}. Write `tune:5`, or a schedule such as `~N~:[1,256,1]`."
        )
    return int(found[1])


def default_target() -> str:
    """Where an op runs on the tensors of `ricci.device()`."""
    try:
        import torch
    except ImportError:
        return os.environ.get("RICCI_TARGET") or "cpu"
    tensor = torch.empty(1, device=torch_hooks.device())
    return library_of(tensor).layout("tensor", tensor).place.target


def tune(op: Op, trials: int, target: str) -> Outcome:
    """The op itself is bound to no target. It finds the records wherever it first runs."""
    return Variants(op._script, target).tune((), {}, trials, None)
