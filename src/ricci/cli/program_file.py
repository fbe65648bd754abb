"""Finds the text of a program: in the argument itself, in a file, or on standard input."""

import codecs
import os
import sys
from contextlib import nullcontext
from pathlib import Path

from ricci.errors import ArgumentError, LimitError

MOST_BYTES = 16 << 20


def read_program(argument: str) -> str:
    is_statement = "[" in argument or "=" in argument or not argument.strip()
    if is_statement and not os.path.exists(argument):
        return argument
    return read_text(argument, "program")


def read_text(argument: str, what: str) -> str:
    try:
        with nullcontext(sys.stdin.buffer) if argument == "-" else Path(argument).open("rb") as file:
            content = file.read(MOST_BYTES + 1)
    except OSError as error:
        raise ArgumentError(f"cannot read the {what} file `{argument}`: {error.strerror}") from None
    if len(content) > MOST_BYTES:
        raise LimitError(f"the {what} file `{argument}` is larger than the limit of {MOST_BYTES >> 20} MiB")
    # Windows PowerShell's `>` writes UTF-16. Only comments may hold more than ASCII, so a byte that
    # does not decode is harmless there, and the parser points at it anywhere else.
    is_wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = content.decode("utf-16" if is_wide else "utf-8-sig", errors="replace")
    if "\0" in text:
        raise ArgumentError(f"the {what} in `{argument}` is not UTF-8 text. Save it as UTF-8.")
    return text
