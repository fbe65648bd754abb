"""`ricci explain`: the kernels that a program becomes."""

from ricci.cli import options, terminal
from ricci.cli.job import Job


def explain(
    program: options.Program,
    inputs: options.Inputs = None,
    constants: options.Constants = None,
    outputs: options.Outputs = None,
    target: options.Target = None,
    cutlass: options.Cutlass = None,
    as_json: options.Json = False,
) -> None:
    """Print the kernels, their schedules, times and any fast path missed."""
    job = Job(program, inputs, constants, outputs, target, cutlass)
    report = job.op().explain(*job.placeholders())
    if as_json:
        terminal.show_json(report.as_dict())
    else:
        print(report)
