"""A bar on standard error, where a person may be watching it."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def progress(title: str, total: int) -> Iterator[Callable[[int | None, str], None]]:
    """Gives a function of the steps done, or of None for one more, and of a remark."""
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

    columns = (
        TextColumn(title),
        BarColumn(),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
        TextColumn("{task.description}"),
    )
    console = Console(file=sys.stderr)
    unwatched = not (console.is_terminal or console.is_jupyter)
    # Rich would send what other threads print to the bar's own stream.
    with Progress(
        *columns, console=console, disable=unwatched, refresh_per_second=2, redirect_stdout=False
    ) as bar:
        task = bar.add_task("", total=total)
        yield lambda done, remark: bar.update(task, completed=done, advance=done is None, description=remark)
