"""Printing. Reports go to standard output, and complaints to standard error."""

import json
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from rich.console import Console
from rich.text import Text


def _print(text: Text, stderr: bool = False) -> None:
    # A Text is never read as markup. Wrapping would part a caret from its line, and break paths in two.
    Console(stderr=stderr, soft_wrap=True).print(text)


def show_rows(rows: Iterable[tuple[str, str | Text]]) -> None:
    listed = list(rows)
    width = max(len(label) for label, _ in listed) + 2
    for label, value in listed:
        _print(Text.assemble((label.ljust(width), "bold"), value))


def verdict(word: str, good: bool, detail: str) -> Text:
    return Text.assemble((word, "green" if good else "red"), ": ", detail)


def show_json(report: Mapping[str, Any]) -> None:
    print(json.dumps(report, indent=2, allow_nan=False))


def complain(kind: str, message: str) -> None:
    _print(Text.assemble((f"{kind}:", "bold red" if kind == "error" else "yellow"), " ", message), True)


@contextmanager
def plain_warnings() -> Iterator[None]:
    """Prints each warning once, without Python's file name and source line."""
    seen: set[str] = set()

    def show(message: Warning | str, *_: Any, **__: Any) -> None:
        if str(message) not in seen:
            seen.add(str(message))
            complain("warning", str(message))

    with warnings.catch_warnings():
        warnings.simplefilter("always", UserWarning)
        warnings.showwarning = show
        yield
