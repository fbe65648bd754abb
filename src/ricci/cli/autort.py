"""`ricci autort`: what AutoRT's command does."""

from typing import Annotated

import typer

from ricci import targets
from ricci.cli import options, terminal
from ricci.compat import exporting
from ricci.compat.exported import Exported
from ricci.runtime import saved_ops


def autort(
    ir: Annotated[str | None, typer.Option(metavar="PROGRAM", help="Index notation.")] = None,
    inputs: Annotated[
        list[str] | None,
        typer.Option(
            "--input", "--inputs", "-i", metavar="DECLARATION", help="Such as 'data=float32[N:4096]'."
        ),
    ] = None,
    config: Annotated[
        str | None, typer.Option("--config", "-c", help="tune:5 tunes for 5 trials. A schedule is ignored.")
    ] = None,
    name: Annotated[str | None, typer.Option("--name", "-n", help="Default: the output's.")] = None,
    target: Annotated[
        str | None,
        typer.Option(
            "--target", "-t", metavar="TARGET", help="To tune for. Default: that of ricci.device()."
        ),
    ] = None,
    source: Annotated[str | None, typer.Option(hidden=True)] = None,
    as_json: options.Json = False,
) -> None:
    """Keep an op as autort.ops.NAME and ricci.ops.NAME, as AutoRT's command does."""
    if target is not None:
        targets.check_name(target)
    op, trials = exporting.make(exporting.program_from(ir, source), inputs, name), exporting.trials_in(config)
    target = (target or exporting.default_target()) if trials else None
    tried = exporting.tune(op, trials, target).trials if target else 0
    path = str(saved_ops.path_of(op.save().name))
    if as_json:
        terminal.show_json({"name": op.name, "path": path, "trials": tried, "target": target})
    else:
        tuned = [("tuned", f"{tried} trials on {target}")] if target else []
        terminal.show_rows([("op", f"autort.ops.{Exported(op).signature}"), *tuned, ("saved", path)])
