"""Stands in for the module `autort`: write `from ricci.compat import autort`."""

import warnings
from collections.abc import Sequence
from typing import Any

from ricci.compat import exporting
from ricci.compat.download import download
from ricci.compat.exported import Exported
from ricci.compat.perform import perform
from ricci.errors import ArgumentTypeError, StorageError
from ricci.library import named
from ricci.runtime.catalogue import Catalogue
from ricci.runtime.measuring.profiler import profile
from ricci.torch_hooks import device

__all__ = ["device", "download", "export", "ops", "perform", "profile"]


def _find(name: str) -> Exported:
    return Exported(getattr(named.ops, name))


ops = Catalogue(_find, lambda: dir(named.ops))


def export(
    ir: str | None = None,
    inputs: Sequence[str] | None = None,
    config: str | None = None,
    name: str | None = None,
    **others: Any,
) -> Exported:
    """Makes an op, and keeps it as `autort.ops.NAME` for this and later processes.

    Args:
        ir: The program.
        inputs: Declarations, such as ``["data=float32[N:4096]"]``.
        config: ``"tune:5"`` tunes for 5 trials on `device()`. A schedule of AutoRT's is ignored.
        name: The default is the output's.
    """
    text = exporting.program_from(ir, others.pop("source", None))
    if others:
        raise ArgumentTypeError(f"`export` takes `ir`, `inputs`, `config` and `name`, not `{min(others)}`")
    op, trials = exporting.make(text, inputs, name), exporting.trials_in(config)
    if trials:
        exporting.tune(op, trials, exporting.default_target())
    try:
        op.save()
    except StorageError as error:
        warnings.warn(f"{error} It serves this process only.", stacklevel=2)
    vars(named.ops)[op.name] = op
    vars(ops)[op.name] = exported = Exported(op)
    return exported
