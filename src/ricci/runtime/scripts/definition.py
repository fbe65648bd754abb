"""A script as JSON, from which another process can make it again without running anything that it reads."""

from collections.abc import Callable, Sequence
from dataclasses import astuple
from typing import Any

from ricci.errors import InternalError
from ricci.notation.script import Script
from ricci.runtime.scripts.batched import BatchedScript
from ricci.runtime.scripts.derived import DerivedScript
from ricci.runtime.scripts.gradients import GradientScript, SavingScript
from ricci.runtime.scripts.selected import SelectedScript
from ricci.transforms.gradient.programs import Saved


def written_out(script: Script) -> tuple[dict[str, Any], list[list[Any]]]:
    """The arguments of `op_of`, and the steps that lead from its script to this one."""
    if isinstance(script, DerivedScript):
        arguments, steps = written_out(script.base)
        return arguments, [*steps, _step(script)]
    return {
        "ir": script.source.text,
        "inputs": list(map(str, script.declared.values())) if script.all_declared else None,
        "outputs": script.outputs,
        "constants": script.constants,
        "tf32": script.tf32,
        **({"quiet_division": True} if script.quiet_division else {}),
    }, []


def _step(script: DerivedScript) -> list[Any]:
    match script:
        case GradientScript(saved=None):
            return ["gradient", script.wrt]
        case GradientScript():
            return ["backward", script.wrt, list(map(astuple, script.saved or ()))]
        case SavingScript():
            return ["forward", script.wrt, list(map(astuple, script.saved))]
        case BatchedScript():
            return ["batch", script.names]
        case SelectedScript():
            return ["select", script.positions]
    raise InternalError(f"a {type(script).__name__} cannot be written out")


_STEPS: dict[str, Callable[..., Script]] = {
    "gradient": GradientScript,
    "backward": lambda base, wrt, saved: GradientScript(base, wrt, [Saved(*fields) for fields in saved]),
    "forward": lambda base, wrt, saved: SavingScript(base, wrt, [Saved(*fields) for fields in saved]),
    "batch": BatchedScript,
    "select": SelectedScript,
}


def after_steps(script: Script, steps: Sequence[Sequence[Any]]) -> Script:
    for kind, *options in steps:
        script = _STEPS[kind](script, *options)
    return script
