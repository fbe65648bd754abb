"""`ricci antares`: Antares' command, which takes its job from the environment."""

import os
import warnings
from pathlib import Path
from typing import Annotated, Any

import typer

import ricci
from ricci import targets
from ricci.cli import array_files, cache, options, run, terminal
from ricci.cli.job import Job
from ricci.cli.program_file import read_text
from ricci.compat import backends, compute_v1, kernel_file
from ricci.compat.computation import Computation
from ricci.errors import ArgumentError, TargetError
from ricci.files import replacing

app = typer.Typer(rich_markup_mode=None)

File = Annotated[str, typer.Argument(metavar="FILE")]

_SAMPLE = """- x = {"dtype": "float32", "shape": [512 * 1024]}
einstein_v2("output0[N] = input0[N] + input1[N]", {"input0": x, "input1": x})"""
# Antares' users build with `make`.
_MAKEFILE = "all:\n\tcmake -S . -B build\n\tcmake --build build\n"


@app.callback(invoke_without_command=True)
def antares(context: typer.Context, as_json: options.Json = False) -> None:
    """Print and time the code for COMPUTE_V1, as Antares' command does.

    \b
    BACKEND     such as c-mcpu or c-cuda. Default: RICCI_TARGET, else the CPU
    COMPUTE_V1  '- einstein_v2("y[N] = x[N] + 1", {"x": {"dtype": "float32", "shape": [8]}})'
    STEP        trials to tune for
    CHECK=1     compares with the interpreter
    """
    context.obj = as_json
    if context.invoked_subcommand is None:
        _generate(None, as_json)


@app.command()
def save(context: typer.Context, file: File, as_json: options.Json = False) -> None:
    """The same, and write the code to a file."""
    _generate(array_files.writable_path(file), as_json or context.obj)


@app.command("eval")
def evaluate(context: typer.Context, file: File, as_json: options.Json = False) -> None:
    """Time the computation of a saved file."""
    backend, job = _saved_job(file)
    run.finish(run.measure(job, check=bool(_number("CHECK"))), as_json or context.obj, {"backend": backend})


@app.command("compile")
def compile_(
    context: typer.Context,
    file: File,
    folder: Annotated[Path, typer.Argument(metavar="DIR")],
    as_json: options.Json = False,
) -> None:
    """Write a saved file's computation as a C project, or as shaders."""
    backend, job = _saved_job(file)
    written = ricci.package(job.op(), targets=[job.target], example_inputs=job.placeholders(), sources=folder)
    if (written / "CMakeLists.txt").exists() and not (written / "Makefile").exists():
        _write(written / "Makefile", _MAKEFILE)
    _show({"backend": backend, "sources": str(written)}, as_json or context.obj)


@app.command("backends")
def list_backends(context: typer.Context, as_json: options.Json = False) -> None:
    """List the values of BACKEND, and the target of each."""
    _show(backends.TARGETS, as_json or context.obj)


@app.command("help", hidden=True)
def show_help(context: typer.Context) -> None:
    print((context.parent or context).get_help())


app.command("clean")(cache.clear)


def _show(report: dict[str, Any], as_json: bool) -> None:
    terminal.show_json(report) if as_json else terminal.show_rows(report.items())


def _write(path: Path, text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode())


def _variable(name: str) -> str:
    return os.environ.get(name, "").strip()


def _number(name: str) -> int:
    text = _variable(name) or "0"
    if not (text.isascii() and text.isdecimal() and len(text) < 10):
        raise ArgumentError(f"{name} takes a whole number, not `{text:.40}`")
    return int(text)


def _job(backend: str, computation: Computation) -> Job:
    target = backends.target_of(backend)
    if backends.plain(backend) == backends.SINGLE_THREADED:
        os.environ["OMP_NUM_THREADS"] = "1"  # read when the first kernel runs
    return Job(
        computation.text, computation.declarations, None, computation.outputs, target, quiet_division=True
    )


def _saved_job(file: str) -> tuple[str, Job]:
    saved = kernel_file.read(read_text(file, "kernel"), file)
    backend = _variable("BACKEND") or saved.backend
    job = _job(backend, saved.computation)
    if not saved.is_as_saved:
        problem = f"the code in `{file}` is edited, or not Ricci's"
        warnings.warn(f"{problem}. It is ignored, and made anew from the file's COMPUTE_V1.", stacklevel=1)
    return backend, job


def _generate(path: Path | None, as_json: bool) -> None:
    backend = _variable("BACKEND") or options.default_target()
    computation = compute_v1.read(_variable("COMPUTE_V1") or _SAMPLE)
    job, trials, check = _job(backend, computation), _number("STEP"), bool(_number("CHECK"))
    tried = job.tune(trials, None).trials if trials else 0
    code = job.op().source(*job.placeholders())
    if path:
        _write(path, kernel_file.text_of(backend, computation, code))
    measured = run.measure(job, check) if check or _has_device(job.target) else None
    report = {"backend": backend, "trials": tried, "file": path and str(path), "source": code}
    if not as_json:
        print(f"saved as {path}" if path else code)
    if measured:
        run.finish(measured, as_json, report)
    elif as_json:
        terminal.show_json(report | {"target": job.target, "seconds": None})


def _has_device(target: str) -> bool:
    """Code for another machine is still of use."""
    try:
        return target == targets.REFERENCE or bool(targets.find_device(target).description)
    except TargetError as error:
        warnings.warn(f"the code is not run here: {error}", stacklevel=1)
        return False
