"""`ricci plan`: offsets for the buffers of a CSV file."""

import math
import os
import tempfile
import time
import warnings
from pathlib import Path
from typing import Annotated

import typer
from rich.text import Text

from ricci.cli import array_files, options, plan_picture, terminal
from ricci.cli.buffer_table import BufferTable
from ricci.errors import ArgumentError, StorageError
from ricci.files import replacing
from ricci.memory import planning

_EXACT_SECONDS = 60
_CAPACITY_MISSED = 3


def plan(
    file: Annotated[
        str, typer.Argument(metavar="FILE", help="CSV with id,lower,upper,size, or - for standard input.")
    ],
    output: Annotated[
        str | None, typer.Option("--output", "-o", metavar="FILE", help="Save it with the column offset.")
    ] = None,
    seconds: Annotated[
        float | None,
        typer.Option(min=0, help=f"Search for this long. Default: 0, or {_EXACT_SECONDS} with --exact."),
    ] = None,
    capacity: Annotated[
        int | None, typer.Option(min=0, help="Stop once the peak is within this, and fail if it is not.")
    ] = None,
    exact: Annotated[bool, typer.Option("--exact", help="Try to prove the answer, with OR-Tools.")] = False,
    plot: Annotated[str | None, typer.Option(metavar="FILE.svg", help="Draw the plan.")] = None,
    as_json: options.Json = False,
) -> None:
    """Place buffers in one arena, so that those alive together do not overlap.

    A buffer lives from step `lower` until just before `upper`. Ctrl-C keeps the best plan so far.
    """
    if seconds is None:
        seconds = _EXACT_SECONDS if exact else 0
    if math.isnan(seconds):
        raise typer.BadParameter("nan is not a time.", param_hint="'--seconds'")
    destination = None if output is None else array_files.writable_path(output)
    picture = None if plot is None else _picture_path(plot, file, destination)
    table = BufferTable(file)
    if destination and table.has_offsets:
        warnings.warn(
            "the file has a column `offset` already. The output has new values in it.", stacklevel=1
        )

    began = time.monotonic()
    found = planning.plan(table.blocks, seconds=seconds, capacity=capacity, prove=exact)
    elapsed = time.monotonic() - began
    if destination:
        _save_plan(destination, table.with_offsets(found.offsets))
    fits = capacity is None or found.peak <= capacity
    if as_json:
        terminal.show_json(
            {
                "buffers": len(table.blocks),
                "peak": found.peak,
                "lower_bound": found.lower_bound,
                "proved_bound": found.proved_bound,
                "optimal": found.is_optimal,
                "capacity": capacity,
                "fits": fits,
                "seconds": elapsed,
                "interrupted": found.interrupted,
                "output": output,
            }
        )
    else:
        terminal.show_rows(
            [*_rows(found, capacity, elapsed), ("output", output or "none; -o saves the plan")]
        )
    if picture:
        with replacing(picture) as drawing:
            drawing.write(plan_picture.draw(table.ids, table.blocks, found, capacity))
    if capacity is not None and not fits:
        is_hopeless = capacity < found.proved_bound
        why = "no plan can fit" if is_hopeless else f"{'more ' * (seconds > 0)}--seconds may find a lower one"
        terminal.complain("error", f"the peak {found.peak:,} is over the capacity {capacity:,}; {why}")
        raise typer.Exit(_CAPACITY_MISSED)


def _picture_path(given: str, file: str, destination: Path | None) -> Path:
    if Path(given).suffix.lower() != ".svg":
        raise ArgumentError(f"cannot draw `{given}`: the name must end in .svg")
    path = array_files.writable_path(given)
    if path in (destination, Path(os.path.realpath(os.path.expanduser(file)))):
        raise ArgumentError(f"cannot draw `{given}`: it would replace the table")
    return path


def _save_plan(path: Path, content: bytes) -> None:
    """A plan may have taken long to find, so it goes to the temporary folder if it must."""
    try:
        with replacing(path) as file:
            file.write(content)
    except StorageError as error:
        spare = Path(tempfile.gettempdir(), f"ricci-plan-{os.urandom(4).hex()}.csv")
        try:
            with replacing(spare) as file:
                file.write(content)
        except StorageError:
            raise error from None
        raise StorageError(f"{error}. The plan is in `{spare}` instead.") from None


def _rows(found: planning.Plan, capacity: int | None, elapsed: float) -> list[tuple[str, str | Text]]:
    ratio = f" ({found.peak / found.lower_bound:.3f}x the lower bound)" if found.lower_bound else ""
    proof = "proved" if found.is_optimal else f"not proved; no plan is below {found.proved_bound:,}"
    rows: list[tuple[str, str | Text]] = [
        ("buffers", f"{len(found.offsets):,}"),
        ("peak", f"{found.peak:,}{ratio}"),
        ("lower bound", f"{found.lower_bound:,}"),
        ("optimal", proof),
    ]
    if capacity is not None:
        fits = found.peak <= capacity
        margin = f"{capacity:,}, with {abs(capacity - found.peak):,} {'to spare' if fits else 'too much'}"
        rows.append(("capacity", terminal.verdict("met" if fits else "missed", fits, margin)))
    return [*rows, ("time", f"{elapsed:.2f} s{', interrupted' * found.interrupted}")]
