"""`ricci run`: runs a program, times it, and checks and saves its results."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import numpy as np
import typer
from rich.text import Text

import ricci
from ricci import targets
from ricci.cli import array_files, options, terminal
from ricci.cli.comparison import Comparison, compare, default_tolerance
from ricci.cli.inputs import NAMED
from ricci.cli.job import Job
from ricci.cli.timing import median_seconds
from ricci.errors import ArgumentError, DivisionError, RangeError
from ricci.ir.interpreter import value_of
from ricci.ir.work import work_of
from ricci.runtime.measuring import generation
from ricci.runtime.report import show_seconds
from ricci.targets.device import Accelerator
from ricci.transforms.simplify import drop_unused

CHECK_FAILED = 3  # an exit status: 1 is for errors, and 2 for misused options

Values = dict[str, Any]


class Measured(NamedTuple):
    report: Values
    comparisons: list[Comparison]


def run(
    program: options.Program,
    inputs: options.Inputs = None,
    constants: options.Constants = None,
    outputs: options.Outputs = None,
    target: options.Target = None,
    files: Annotated[
        list[str] | None,
        typer.Option("--out", "-o", metavar="[NAME=]FILE", help="Save an output as .npy. One for each."),
    ] = None,
    check: Annotated[bool, typer.Option("--check", help="Compare with the interpreter.")] = False,
    tolerance: Annotated[
        float | None, typer.Option(min=0, help="Check, allowing floats this relative error.")
    ] = None,
    seed: Annotated[int, typer.Option(min=0, help="For generated inputs.")] = 0,
    repeats: Annotated[
        int | None, typer.Option(min=1, help="Calls to time. Default: as many as fit in 0.25 s.")
    ] = None,
    cutlass: options.Cutlass = None,
    as_json: options.Json = False,
) -> None:
    """Run a program, and print its time, GB/s and GFLOP/s."""
    if tolerance is not None and not math.isfinite(tolerance):
        raise typer.BadParameter("it must be a finite number.", param_hint="--tolerance")
    job = Job(program, inputs, constants, outputs, target, cutlass)
    finish(measure(job, check, tolerance, seed, repeats, _paths(files or [], job.outputs)), as_json, {})


def measure(
    job: Job,
    check: bool,
    tolerance: float | None = None,
    seed: int = 0,
    repeats: int | None = None,
    paths: Mapping[str, Path] | None = None,
) -> Measured:
    """Runs, times and checks the job, and saves its outputs to `paths`."""
    paths = paths or {}
    for declared in job.to_generate:
        job.shape(declared)  # a size with no value is an error here, where data must be made
    op = job.op()
    tensor_program, sizes = job.tensor_program()
    device = None if job.target == targets.REFERENCE else targets.find_device(job.target)

    arguments, results = _first_run(job, op, generation.allowed_values(tensor_program, sizes), seed)
    seconds, calls = _time(job, op, arguments, repeats)
    comparisons: list[Comparison] = []
    if check or tolerance is not None:
        if tolerance is None:
            made = [tensor for statement in tensor_program.statements for tensor in statement.results]
            tolerance = default_tolerance(tensor.dtype for tensor in [*tensor_program.inputs, *made])
        expected = _apply_once(job, job.op(targets.REFERENCE), arguments)
        comparisons = [compare(name, results[name], expected[name], tolerance) for name in results]
    for name, path in paths.items():
        array_files.save(path, results[name])

    work = work_of(drop_unused(tensor_program).statements, tensor_program.kept)
    moved, operations = value_of(work.bytes, sizes), value_of(work.operations, sizes)
    passed = not any(comparison.mismatches for comparison in comparisons)
    report = {
        "target": device.target.name if device else targets.REFERENCE,
        "device": device.description if device else "the NumPy interpreter",
        "inputs": [_describe(name, value) for name, value in arguments.items()],
        "outputs": [_describe(name, results[name]) for name in job.outputs],
        "seconds": seconds,
        "calls": calls,
        "includes_copies": isinstance(device, Accelerator),
        "bytes": moved,
        "operations": operations,
        "gb_per_second": moved / seconds / 1e9,
        "gflop_per_second": operations / seconds / 1e9,
        "kernels": [kernel.as_dict() for kernel in op.explain(*arguments.values()).kernels],
        "check": {"passed": passed, "results": list(map(asdict, comparisons))} if comparisons else None,
        "saved": [
            {"name": name, "path": str(path), "dtype": array_files.saved_type(results[name]).name}
            for name, path in paths.items()
        ],
    }
    return Measured(report, comparisons)


def finish(measured: Measured, as_json: bool, further_fields: Values) -> None:
    """Prints the report, and sets the exit status."""
    if as_json:
        terminal.show_json(measured.report | further_fields)
    else:
        terminal.show_rows(_rows(*measured))
    if any(comparison.mismatches for comparison in measured.comparisons):
        raise typer.Exit(CHECK_FAILED)


def _paths(files: Sequence[str], outputs: Sequence[str]) -> dict[str, Path]:
    """Where to save each output. Files without a name go to the outputs in order."""
    named = [NAMED.fullmatch(file) for file in files]
    listed = ", ".join(outputs)
    if not all(named) and len(files) != len(outputs):
        cure = f"Give one `-o` for each, or name those to save: `-o {outputs[-1]}=file.npy`."
        raise ArgumentError(f"`-o` does not match the outputs ({listed}). {cure}")
    paths: dict[str, Path] = {}
    for position, (file, parts) in enumerate(zip(files, named)):
        name, given = (parts[1], parts[2]) if parts else (outputs[position], file)
        if name not in outputs:
            raise ArgumentError(f"`{name}` is not among the outputs ({listed}). Select it with `--outputs`.")
        path = array_files.writable_path(given)
        if name in paths or path in paths.values():
            raise ArgumentError(f"`-o {file}` repeats an output or a file")
        paths[name] = path
    return paths


def _with_own_copies(job: Job, arguments: Values) -> Values:
    return {name: value.copy() if name in job.written else value for name, value in arguments.items()}


def _apply_once(job: Job, op: ricci.Op, arguments: Values) -> Values:
    """The outputs, and any other inputs that the op writes. The arguments stay as they were."""
    own = _with_own_copies(job, arguments)
    returned = op(*own.values())
    results = dict(zip(job.outputs, returned if isinstance(returned, tuple) else [returned]))
    return results | {name: own[name] for name in job.written}


def _first_run(
    job: Job, op: ricci.Op, allowed: Mapping[str, generation.Allowed], seed: int
) -> tuple[Values, Values]:
    """The arguments and their results. The op's own checks tell whether generated indices are valid."""
    free = [d for d in job.to_generate if d.name not in allowed]
    constrained = [d for d in job.to_generate if d.name in allowed]
    generated = {d.name: generation.generate(d, job.shape(d), None, seed) for d in free}
    fault: ricci.Error | None = None
    for ranges in generation.narrowings({d.name: allowed[d.name] for d in constrained}):
        generated |= {d.name: generation.generate(d, job.shape(d), ranges[d.name], seed) for d in constrained}
        arguments = job.arguments(generated)
        try:
            return arguments, _apply_once(job, op, arguments)
        except (RangeError, DivisionError) as error:
            if not constrained:
                raise
            fault = error
    names = ", ".join(f"`{d.name}`" for d in constrained)
    raise ArgumentError(f"{fault}\n  No values generated for {names} avoid this. Give your own with `-i`.")


def _time(job: Job, op: ricci.Op, arguments: Values, repeats: int | None) -> tuple[float, int]:
    own = _with_own_copies(job, arguments)
    values = list(own.values())

    def restore() -> None:
        # Applied again and again, a write could overflow, or push an index out of range.
        for name in job.written:
            own[name][...] = arguments[name]

    return median_seconds(lambda: op(*values), restore, repeats)


def _describe(name: str, value: Any) -> str:
    return f"{name}={value.dtype}{list(value.shape)}" if isinstance(value, np.ndarray) else f"{name}={value}"


def _rate(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _rows(report: Values, comparisons: list[Comparison]) -> list[tuple[str, str | Text]]:
    copies = ", including copies between host and device" * report["includes_copies"]
    rows: list[tuple[str, str | Text]] = [
        ("op", f"({', '.join(report['inputs'])}) -> {', '.join(report['outputs'])}"),
        ("target", f"{report['target']} ({report['device']})"),
        ("time", f"{show_seconds(report['seconds'])} (median of {report['calls']:,}{copies})"),
        ("memory", f"{_rate(report['gb_per_second'])} GB/s"),
        ("compute", f"{_rate(report['gflop_per_second'])} GFLOP/s"),
    ]
    for kernel in report["kernels"]:
        timing = (
            kernel["seconds"]
            and f", {show_seconds(kernel['seconds'])}, {kernel['roofline']:.0%} of the roofline"
        )
        rows.append(("kernel", f"{', '.join(kernel['statements'])}: {kernel['schedule']}{timing or ''}"))
    for comparison in comparisons:
        good = not comparison.mismatches
        rows.append(("check", terminal.verdict("ok" if good else "FAILED", good, str(comparison))))
    return rows + [("saved", f"{s['name']} as {s['dtype']} in {s['path']}") for s in report["saved"]]
