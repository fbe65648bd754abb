"""Names the characters that text brings along from a web page. On a screen they look right, or not at all."""

import re
import unicodedata

_ODD = re.compile(r"[^\t\n\r -~]")


def named(character: str) -> str:
    if character == "\N{REPLACEMENT CHARACTER}" or "\udc80" <= character <= "\udcff":
        return "a byte that is not UTF-8"
    name = unicodedata.name(character, "").lower() or f"U+{ord(character):04X}"
    return f"the character {character!r} ({name})"


def remark_on(text: str) -> str:
    """A further sentence for an error about text that should have been ASCII, or nothing if it is."""
    return f" It holds {named(odd[0])}." if (odd := _ODD.search(text)) else ""
