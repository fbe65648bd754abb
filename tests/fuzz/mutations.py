"""Small changes to a sample: of its tokens, its bytes or its JSON. Most leave enough to get past a lexer."""

import copy
import json
import re
from collections.abc import Iterator, Sequence
from random import Random
from typing import Any

_TOKEN = re.compile(r"\d+\.?\d*|\w+|\s+|\*\*|//|<<|[-+*<>=]=[!.]?|.")
_ODD_TOKENS = [
    *"\0\t\r\n\f\x1b\x85\xa0\u2028\u200b\ufeff\ud800\udcff\u2212\u201c\u2019\u0663\xb2\xe9\u0130\U0001f600",
    *"\"'\\#%&,.:;<={}[]()",
    *("\\\n", "'''", "*/", "]]>", "../", "...", "[]", ":=", "lambda", "None", "in", "nan", "inf", "_", "0x"),
    *("0", "-1", "007", "1_", "1j", "1e999", "1e-999", "9" * 5000, "a" * 300, "(" * 300, "[" * 1200),
    *(str(2**bits + step) for bits in (31, 40, 63, 64) for step in (-1, 0, 1)),
]
_ODD_VALUES = [
    *(None, True, False, 0, 1, -1, 1.5, 2**63, 10**400, float("nan"), float("inf")),
    *("", "x", "\0", "\ud800", "\xe9", "../x", "a b", "[/red]", "cpu:", "cuda:sm_0", "a" * 300),
    *([], {}, [None], [[]], [""], [1], {"": None}, {"x": "x"}),
]
_ENCODINGS = ["utf-8"] * 6 + ["utf-8-sig", "utf-16", "utf-16-le", "utf-32", "cp1252"]


class Texts:
    def __init__(self, *samples: str) -> None:
        self.samples = [_TOKEN.findall(sample) for sample in samples]
        self.known = sorted({token for sample in self.samples for token in sample})
        self.alike: dict[str, list[str]] = {}
        for token in self.known:
            self.alike.setdefault(_kind(token), []).append(token)
        self.alike["digit"] += [token for token in _ODD_TOKENS if token[0].isdigit()]

    def text(self, chance: Random) -> str:
        tokens = list(chance.choice(self.samples))
        for _ in range(chance.choice((1, 1, 2, 3))):
            at, start = chance.randrange(len(tokens)), chance.randrange(len(tokens))
            # Swapping like for like often still parses, and so reaches the later stages.
            swaps = [[chance.choice(self.alike.get(_kind(tokens[at]), self.known))]] * 4
            odd, copied = chance.choice(_ODD_TOKENS), tokens[start : start + chance.randint(1, 6)]
            others = [[], [odd], [odd, tokens[at]], [chance.choice(self.known), tokens[at]], copied]
            tokens[at : at + 1] = chance.choice(swaps + others)
            tokens = tokens or [odd]
        return "".join(tokens)

    def file(self, chance: Random) -> bytes:
        return damaged(self.text(chance).encode(chance.choice(_ENCODINGS), "replace"), chance)


def _kind(token: str) -> str:
    first = token[0]
    return (
        "digit" if first.isdigit() else "axis" if first.isupper() else "word" if first.isalpha() else "sign"
    )


def damaged(content: bytes, chance: Random) -> bytes:
    """One in ten is cut short, or has a byte changed."""
    at = chance.randrange(len(content) + 1)
    changed = content[:at] + chance.randbytes(1) + content[at + 1 :]
    return chance.choices([content, content[:at], changed], [18, 1, 1])[0]


def json_file(sample: Any, chance: Random) -> bytes:
    document = copy.deepcopy(sample)
    for _ in range(chance.choice((1, 1, 2))):
        places = list(_places(document))
        if not places:
            break
        # Each field is as likely as any other, however often a list repeats it.
        field = chance.choice(sorted({field for field, _, _ in places}))
        _, holder, key = chance.choice([place for place in places if place[0] == field])
        _, other, other_key = chance.choice(places)
        match chance.randrange(5), holder[key]:
            case 0, _:
                del holder[key]
            case 1, _:
                holder[key] = copy.deepcopy(other[other_key])
            case 2, str(text):
                holder[key] = Texts(f"{text} 1").text(chance).removesuffix(" 1")
            case _:
                holder[key] = copy.deepcopy(chance.choice(_ODD_VALUES))
    return damaged(json.dumps(document).encode(), chance)


def _places(value: Any, path: str = "") -> Iterator[tuple[str, Any, Any]]:
    keys: Sequence[Any] = range(len(value)) if isinstance(value, list) else ()
    for key in value if isinstance(value, dict) else keys:
        field = f"{path}/{key if isinstance(key, str) else ''}"
        yield field, value, key
        yield from _places(value[key], field)
