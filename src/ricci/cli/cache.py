"""`ricci cache`: shows and clears the compiled kernels."""

from contextlib import suppress
from pathlib import Path

import typer

from ricci import cache
from ricci.cli import options, terminal
from ricci.errors import ArgumentError

app = typer.Typer(rich_markup_mode=None)


def _sizes() -> dict[Path, int]:
    sizes = {}
    for path in cache.entries():
        with suppress(FileNotFoundError):  # another process may remove an entry meanwhile
            sizes[path] = path.lstat().st_size
    return sizes


def _report(label: str, sizes: dict[Path, int], as_json: bool) -> None:
    directory, total = str(cache.directory()), sum(sizes.values())
    if as_json:
        terminal.show_json({"directory": directory, label: len(sizes), "bytes": total})
    else:
        terminal.show_rows([("directory", directory), (label, f"{len(sizes):,}"), ("bytes", f"{total:,}")])


@app.callback(invoke_without_command=True)
def show(context: typer.Context, as_json: options.Json = False) -> None:
    """Show or clear the cache of compiled kernels."""
    context.obj = as_json
    if context.invoked_subcommand is None:
        _report("entries", _sizes(), as_json)


@app.command()
def clear(context: typer.Context, as_json: options.Json = False) -> None:
    """Remove Ricci's entries. Other files in the directory stay."""
    sizes = _sizes()
    for path in sizes:
        try:
            path.unlink(missing_ok=True)
        except OSError as error:
            raise ArgumentError(f"cannot remove `{path}`: {error.strerror}") from None
    _report("removed", sizes, as_json or context.obj)
