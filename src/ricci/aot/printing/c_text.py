"""Text as it may stand in C. Whatever a user has named, it stays a name, a string or a comment."""

import re
from collections.abc import Iterable
from importlib import resources

from ricci.errors import ArgumentError

_LONGEST_NAME = 64


def fixed_file(name: str) -> str:
    """One of the files that are the same in every package."""
    return (resources.files("ricci.aot") / "c" / name).read_text("utf-8")


def c_name(text: str) -> str:
    """Letters, digits and single underscores, from a letter on."""
    name = re.sub(r"[^A-Za-z0-9]+", "_", text)[:_LONGEST_NAME].strip("_")
    return name if name[:1].isalpha() else f"p{name}"[:_LONGEST_NAME].rstrip("_")


def string(text: str) -> str:
    if re.search("[\0\ud800-\udfff]", text):
        raise ArgumentError(f"a package cannot hold the text {text!r:.80}, which has a NUL or is not Unicode")
    # Octal escapes end by themselves, and question marks could form trigraphs.
    escaped = (
        chr(byte) if 32 <= byte < 127 and chr(byte) not in '"\\?' else f"\\{byte:03o}"
        for byte in text.encode()
    )
    return f'"{"".join(escaped)}"'


def commented(text: str) -> str:
    """For the inside of a comment."""
    return re.sub(r"[^ -~]|\\|(?<=\*)/|/(?=\*)|(?<=\?)\?", "_", text)


def array(element: str, items: Iterable[object], one_a_line: str | None = None) -> str:
    """A pointer to constants that last. With an indent, each has a line."""
    texts = list(map(str, items))
    if not texts:
        return "NULL"
    if one_a_line is None:
        return f"({element}[]){{{', '.join(texts)}}}"
    lines = "".join(f"{one_a_line}  {text},\n" for text in texts)
    return f"({element}[]){{\n{lines}{one_a_line}}}"
