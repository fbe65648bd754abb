"""Finds what `ricci package` is to package in an exported program's file, or in a script."""

import inspect
import os
import re
import runpy
import sys
import zipfile
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np

from ricci.cli.inputs import parse_inputs
from ricci.errors import ArgumentError, UnsupportedError, first_line
from ricci.notation.declarations import Declaration
from ricci.runtime.op import Op

_IN_SCRIPT = re.compile(r"(.+\.py)(?::(\w+))?", re.DOTALL)


def is_one(argument: str) -> bool:
    return argument.endswith(".pt2") or bool(_IN_SCRIPT.fullmatch(argument))


def read(argument: str, inputs: list[str]) -> tuple[Any, Any]:
    """The thing, and its `example_inputs`."""
    parts = _IN_SCRIPT.fullmatch(argument)
    path = Path(parts[1] if parts else argument).expanduser()
    if not path.is_file():
        raise ArgumentError(f"cannot read `{path}`: there is no such file")
    thing = _from_script(path, parts[2]) if parts else _exported(path)
    thing, examples = thing if isinstance(thing, tuple) and len(thing) == 2 else (thing, None)
    if not inputs:
        return thing, examples
    given = parse_inputs(inputs, {})
    dimensions = [dimension for d in given.declarations.values() for dimension in d.shape or ()]
    usual = {d.name: d.size for d in dimensions if d.name and d.size is not None} | given.values
    made = {
        name: _example(d, usual, isinstance(thing, Op))
        for name, d in given.declarations.items()
        if d.shape is not None
    }
    sizes = {dimension.name for dimension in dimensions}
    examples = made | {name: value for name, value in given.values.items() if name not in {*made, *sizes}}
    if isinstance(thing, Op) or hasattr(thing, "forward") or hasattr(thing, "graph_signature"):
        return thing, examples
    order = "xy" if examples.keys() == {"x", "y"} else examples  # a step takes a pair
    return thing, tuple(examples[name] for name in order)


def _from_script(path: Path, name: str | None) -> Any:
    """It runs as a module would, so its `__main__` block does not."""
    if name is None:
        raise ArgumentError(f"say what to package in the script, as in `{path}:model`")
    sys.path.insert(0, os.path.dirname(os.path.abspath(path)))
    with redirect_stdout(sys.stderr):  # which keeps the report alone on standard output
        names = runpy.run_path(str(path), run_name=path.stem)
        if name not in names:
            raise ArgumentError(f"`{path}` defines no `{name}`")
        if not (inspect.isfunction(names[name]) or inspect.isclass(names[name])):
            return names[name]
        try:
            inspect.signature(names[name]).bind()
        except TypeError as error:
            raise ArgumentError(f"`{name}` is called without arguments, but is {error}") from None
        return names[name]()


def _torch() -> Any:
    try:
        import torch
    except ImportError:
        raise UnsupportedError("packaging a model needs Ricci's `torch` extra") from None
    return torch


def _exported(path: Path) -> Any:
    torch = _torch()
    import ricci.pytorch  # noqa: F401  (the program may hold Ricci's operator)

    try:
        if not zipfile.is_zipfile(path):
            raise ValueError("it is no zip archive")
        return torch.export.load(path)
    except Exception as error:  # PyTorch's reader has no error of its own
        cause = first_line(error)
        raise ArgumentError(f"`{path}` is not a program from `torch.export.save`: {cause}") from None


def _example(declared: Declaration, values: dict[str, Any], is_for_op: bool) -> Any:
    """A named size is variable."""
    dimensions = declared.shape or ()
    shape = [values.get(dimension.name or "", dimension.size) for dimension in dimensions]
    for dimension, size in zip(dimensions, shape):
        if type(size) is not int or size < 0:
            raise ArgumentError(
                f"give the usual size {dimension.name} of `{declared}`, as in `{dimension.name}:32`"
            )
    if is_for_op:
        return np.empty(shape, declared.dtype.numpy)
    torch = _torch()
    example = torch.zeros((), dtype=getattr(torch, declared.dtype.name)).expand(shape)
    for number in (number for number, dimension in enumerate(dimensions) if dimension.name):
        torch._dynamo.mark_dynamic(example, number)
    return example
