"""A program at given sizes, which is all that timing or tuning it needs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ricci.ir.tensor import Program
from ricci.notation.script import Script
from ricci.runtime.runner import Sizes
from ricci.runtime.signature import Specializer, example


@dataclass(frozen=True)
class Problem:
    """A program, and all that a call adds to it but the tensors."""

    program: Program
    sizes: Sizes
    scalars: Mapping[str, Any]

    @staticmethod
    def declared(text: str, inputs: Sequence[str], tf32: bool = False) -> "Problem":
        script = Script(text, inputs, None, {}, tf32)
        examples = {name: example(script, parameter) for name, parameter in script.parameters.items()}
        signature = Specializer(script).signature(list(examples.values()), wide_loads=True)
        scalars = {name: value for name, value in examples.items() if name not in signature.tensors}
        return Problem(
            script.elaborate(signature.tensors, signature.numbers, signature.sizes), signature.sizes, scalars
        )
