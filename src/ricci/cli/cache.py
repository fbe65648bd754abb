"""`ricci cache`: shows and clears the compiled kernels, and carries tuning records between machines."""

from pathlib import Path
from typing import Annotated

import typer

from ricci import cache, folders
from ricci.cli import options, terminal
from ricci.errors import ArgumentError
from ricci.tuning import store

app = typer.Typer(rich_markup_mode=None)


def _sizes() -> dict[Path, int]:
    return {path: status.st_size for path, status in cache.entries().items()}


def _report(label: str, sizes: dict[Path, int], as_json: bool) -> None:
    directory, total = str(folders.cache()), sum(sizes.values())
    if as_json:
        terminal.show_json({"directory": directory, label: len(sizes), "bytes": total})
    else:
        terminal.show_rows([("directory", directory), (label, f"{len(sizes):,}"), ("bytes", f"{total:,}")])


@app.callback(invoke_without_command=True)
def show(context: typer.Context, as_json: options.Json = False) -> None:
    """Show or clear the compiled kernels; export or import tuning records."""
    context.obj = as_json
    if context.invoked_subcommand is None:
        _report("entries", _sizes(), as_json)


@app.command()
def clear(context: typer.Context, as_json: options.Json = False) -> None:
    """Remove Ricci's entries. Tuning records and other files stay."""
    sizes = _sizes()
    for path in sizes:
        try:
            path.unlink(missing_ok=True)
        except OSError as error:
            raise ArgumentError(f"cannot remove `{path}`: {error.strerror}") from None
    _report("removed", sizes, as_json or context.obj)


def _show_counts(counts: dict[str, int], as_json: bool) -> None:
    if as_json:
        terminal.show_json(counts)
    else:
        terminal.show_rows((label, f"{count:,}") for label, count in counts.items())


@app.command()
def export(
    context: typer.Context, file: Annotated[Path, typer.Argument()], as_json: options.Json = False
) -> None:
    """Write the tuning records to a file, adding to those that it holds."""
    records = store.everything()
    _show_counts({"exported": len(records), "total": store.write_file(file, records)}, as_json or context.obj)


@app.command("import")
def import_(
    context: typer.Context, files: Annotated[list[Path], typer.Argument()], as_json: options.Json = False
) -> None:
    """Merge exported tuning records into this machine's. Of two for one kernel, the faster stays."""
    records = [record for file in files for record in store.read_file(file)]
    _show_counts({"read": len(records), "taken": store.merge(records)}, as_json or context.obj)
