"""`ricci tune`: searches for a program's fastest parameters, and keeps them."""

from typing import Annotated

import typer

from ricci.cli import options, terminal
from ricci.cli.job import Job
from ricci.runtime.report import show_seconds
from ricci.tuning import store


def tune(
    program: options.Program,
    inputs: options.Inputs = None,
    constants: options.Constants = None,
    outputs: options.Outputs = None,
    target: options.Target = None,
    trials: Annotated[int, typer.Option(min=1, help="Candidates to try, the default among them.")] = 32,
    seconds: Annotated[float | None, typer.Option(min=0, help="Begin no trial after this long.")] = None,
    cutlass: options.Cutlass = None,
    as_json: options.Json = False,
) -> None:
    """Find faster parameters, and keep them for later runs. Ctrl-C keeps the best so far."""
    outcome = Job(program, inputs, constants, outputs, target, cutlass).tune(trials, seconds)
    if as_json:
        kept = ("schedule", "parameters", "seconds", "default_seconds")
        kernels = [{name: getattr(record, name) for name in kept} for record in outcome.records]
        summary = {name: getattr(outcome, name) for name in ("trials", "seconds", "interrupted", "failures")}
        terminal.show_json(summary | {"kernels": kernels, "records": str(store.path())})
        return
    rows = [("trials", f"{outcome.trials} in {outcome.seconds:.1f} s{', interrupted' * outcome.interrupted}")]
    for record in outcome.records:
        times = f"{show_seconds(record.default_seconds)} -> {show_seconds(record.seconds)}"
        parameters = ", ".join(f"{name}={value}" for name, value in record.parameters.items())
        rows.append(
            (record.schedule, f"{times} ({record.default_seconds / record.seconds:.2f}x)  {parameters}")
        )
    rows += [("failed", failure) for failure in outcome.failures]
    terminal.show_rows([*rows, ("records", str(store.path()) if outcome.records else "none made")])
