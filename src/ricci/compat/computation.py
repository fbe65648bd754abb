"""What Antares' `einstein_v2` describes: a program, its inputs and its outputs."""

import re
from dataclasses import dataclass
from typing import Any

from ricci.errors import ArgumentError, ArgumentTypeError
from ricci.notation import syntax
from ricci.notation.characters import remark_on
from ricci.notation.script import Script
from ricci.runtime.arguments import missing

_NAME = re.compile(r"[A-Za-z_]\w*", re.ASCII)
_SIZE = re.compile(r"\s*[A-Za-z_]\w*\s*:\s*\d+\s*", re.ASCII)


@dataclass(frozen=True)
class Computation:
    text: str
    inputs: dict[str, dict[str, Any]]  # Antares' `input_dict`: a dtype and a shape for each name
    outputs: list[str]

    @staticmethod
    def checked(text: Any, inputs: Any, extra_outputs: Any) -> "Computation":
        """From values of any type. The outputs are the extra ones and the last statement's, by name."""
        _, statements = syntax.parse(text)
        if not isinstance(inputs, dict):
            raise ArgumentTypeError(f"`input_dict` takes a dictionary, not {type(inputs).__name__}")
        if not isinstance(extra_outputs, list | tuple) or not all(isinstance(n, str) for n in extra_outputs):
            raise ArgumentTypeError("`extra_outputs` takes a list of names")
        described = {name: _described(name, given) for name, given in inputs.items()}
        made = Computation(text, described, sorted({*extra_outputs, statements[-1].name}))
        script = Script(text, made.declarations, made.outputs, {})
        for name, parameter in script.parameters.items():
            if name not in inputs and not (parameter.role == "size" and name in script.hints):
                raise missing(script, parameter, "Write its value into the text.")
        return made

    @property
    def declarations(self) -> list[str]:
        return [f"{n}={x['dtype']}[{', '.join(map(str, x['shape']))}]" for n, x in self.inputs.items()]

    def as_compute_v1(self) -> str:
        """On one line, in ASCII."""
        return f"- einstein_v2({self.text!a}, input_dict={self.inputs!a}, extra_outputs={self.outputs!a})"


def _described(name: Any, given: Any) -> dict[str, Any]:
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise ArgumentError(f"{name!r:.60} cannot name an input")
    dtype, shape = (given.get("dtype"), given.get("shape")) if isinstance(given, dict) else (None, None)
    if not isinstance(dtype, str) or not _NAME.fullmatch(dtype) or not isinstance(shape, list | tuple):
        raise ArgumentError(
            f'the input `{name}` needs a type and a shape: {{"dtype": "float32", "shape": [4, 8]}}.'
            + remark_on(
                "".join(x for x in (dtype, *(given if isinstance(given, dict) else ())) if isinstance(x, str))
            )
        )
    for size in shape:
        if not ((type(size) is int and size >= 0) or (isinstance(size, str) and _SIZE.fullmatch(size))):
            shown = f"{size!r:.40}" if isinstance(size, int | float | str) else f"a {type(size).__name__}"
            raise ArgumentError(
                f'the shape of `{name}` holds {shown}. A size is a whole number, or like "N:512".'
            )
    return {"dtype": dtype, "shape": list(shape)}
