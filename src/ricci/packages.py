"""`ricci.package`: an op, a model or a training step, compiled ahead of time."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ricci.aot import nesting
from ricci.aot.architectures import targets_named
from ricci.aot.contents import Contents
from ricci.aot.families import FAMILIES
from ricci.aot.manifest import family_of
from ricci.aot.op_routines import returned, routines_of
from ricci.aot.packaging import write_package, write_project
from ricci.aot.paths import path_from
from ricci.aot.printing.c_text import c_name
from ricci.errors import ArgumentTypeError, UnsupportedError
from ricci.files import check_file
from ricci.runtime.arrays.libraries import is_array
from ricci.runtime.op import Op
from ricci.targets.device import Target


def package(
    thing: Any,
    path: str | os.PathLike[str] | None = None,
    *,
    targets: Sequence[str],
    example_inputs: Any = None,
    sources: str | os.PathLike[str] | None = None,
) -> Path:
    """Writes one file that runs without Python, PyTorch or a compiler, and returns its path.

    Args:
        thing: An op, a `torch.nn.Module`, an `ExportedProgram`, or a step from `ricci.train.compile`.
        path: The file. Its stem names the C header, the library and their functions.
        targets: Such as ``["cpu:x86-64-v3", "cuda:sm_90a", "cuda:compute_80"]``. None needs a device here.
        example_inputs: A tuple of arguments, or a dictionary of them by name. A module needs them, and so
            does an op without declared inputs.
        sources: A folder, to write there instead of the file: a CMake project, and for ``directx``, ``metal``
            and ``vulkan`` the shaders with their launch parameters.
    """
    file = None if path is None else path_from("path", path)
    folder = None if sources is None else path_from("sources", sources)
    if not (destination := folder or file):
        raise ArgumentTypeError("give the package's `path`, or a folder as `sources`")
    chosen = targets_named(targets)
    destination, name = Path(os.path.realpath(destination)), c_name((file or destination.resolve()).stem)
    if folder is None:
        _check_linkable(chosen)
        check_file(destination)
    contents = _contents(thing, chosen, example_inputs)
    (write_package if folder is None else write_project)(destination, name, contents)
    return folder or file or destination


def _check_linkable(targets: Sequence[Target]) -> None:
    for target in targets:
        if family_of(target.name) not in FAMILIES:
            raise UnsupportedError(
                f"a package's file cannot hold `{target.name}`. Name a folder as `sources`, to get its"
                " shaders and their launch parameters."
            )


def _contents(thing: Any, targets: Sequence[Target], examples: Any) -> Contents:
    if isinstance(thing, Op):
        routines = routines_of(thing, targets, [examples] if is_array(examples) else examples)
        takes = {p.name: nesting.parameter(p.name) for p in routines[-1].arguments if p.role != "output"}
        results = list(map(nesting.parameter, returned(routines[-1])))
        return Contents("op", routines, takes, results[0] if len(results) == 1 else {"tuple": results})
    if "torch" in sys.modules:
        from ricci.pytorch import packaging

        if packaging.is_packageable(thing):
            return packaging.contents_of(thing, targets, examples)
    raise ArgumentTypeError(
        "a package is made from an op, a torch.nn.Module, an ExportedProgram or a step of"
        f" `ricci.train.compile`, not a {type(thing).__name__}"
    )
