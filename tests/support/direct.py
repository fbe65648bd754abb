"""Runs tensor programs that a test builds itself, for what the notation cannot say."""

from collections.abc import Mapping, Sequence
from typing import Any

from ricci import targets
from ricci.compilation.pipeline import compile_program
from ricci.ir.tensor import Program
from ricci.runtime import runner
from ricci.runtime.arrays.layouts import HOST
from ricci.runtime.arrays.libraries import library_of
from ricci.runtime.calls import direct_call, interpreted_call, staged_call
from ricci.targets.device import Accelerator


def run_program(
    program: Program, target: str, arrays: Sequence[Any], sizes: Mapping[Any, int] | None = None
) -> tuple[Any, ...]:
    """`arrays` are in the order of the inputs. A device gets row-major copies of them."""
    positions, library = {t.name: i for i, t in enumerate(program.inputs)}, library_of(arrays[0])
    if target == targets.REFERENCE:
        call = interpreted_call(program, sizes or {}, positions, library, HOST)
    else:
        device = targets.find_device(target)
        bound = runner.Bound(compile_program(program, device.target), device, sizes or {}, positions)
        if isinstance(device, Accelerator):
            call = staged_call(bound, device, library, HOST)
        else:
            call = direct_call(bound, [library] * len(arrays), library, HOST, None)
    results = call(arrays, None)
    return results if isinstance(results, tuple) else (results,)


def sources(program: Program, target: str) -> list[str]:
    """The text of each kernel."""
    return [launch.entry.source for launch in compile_program(program, targets.find_target(target)).launches]
