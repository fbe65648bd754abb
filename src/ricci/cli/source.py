"""`ricci source`: the generated text."""

from ricci.cli import options, terminal
from ricci.cli.job import Job


def source(
    program: options.Program,
    inputs: options.Inputs = None,
    constants: options.Constants = None,
    outputs: options.Outputs = None,
    target: options.Target = None,
    as_json: options.Json = False,
) -> None:
    """Print the generated code. It needs no device or compiler."""
    job = Job(program, inputs, constants, outputs, target)
    text = job.op().source(*job.placeholders())
    if as_json:
        terminal.show_json({"target": job.target, "source": text})
    else:
        print(text, end="")
