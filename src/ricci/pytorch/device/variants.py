"""The compiled forms of one pattern of call. Numbers are compiled in until they are seen to vary."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from torch._subclasses.fake_tensor import (
    DataDependentOutputException,
    DynamicOutputShapeException,
    UnsupportedOperatorException,
)

from ricci.errors import LimitError, first_line
from ricci.pytorch.backend import plan
from ricci.pytorch.backend.choices import LACKING_TYPE
from ricci.pytorch.backend.compilation import plan_for
from ricci.pytorch.backend.execution import Runner
from ricci.pytorch.backend.lowerings import LOWERINGS
from ricci.pytorch.backend.options import Options
from ricci.pytorch.device.patterns import Call, Number
from ricci.pytorch.device.tracing import trace

_FIXED_SIZES = 4  # sets of sizes that get a kernel each, which is quicker than one for any size
_MOST_KEPT = 256  # where a number must be compiled in, there is no end to them


@dataclass(frozen=True)
class Variant:
    fixed: dict[int, int | float]  # numbers, by their places
    variable: tuple[int, ...]
    holds: Callable[[Sequence[Any]], bool] | None = None
    guards_floats: bool = False
    runner: Runner | None = None  # it takes the variables, then the tensors
    results: Any = None
    refusal: str = ""  # why it has no runner

    def serves(self, values: Sequence[int | float]) -> bool:
        if any(values[place] != value for place, value in self.fixed.items()):
            return False
        return not self.holds or self.holds([values[place] for place in self.variable])


class Variants:
    def __init__(self, overload: Any) -> None:
        self._overload = overload
        self._variants: list[Variant] = []
        self._seen: list[Sequence[Number]] = []

    def find(self, call: Call) -> Variant:
        values = [number.value for number in call.numbers]
        if known := next((variant for variant in self._variants if variant.serves(values)), None):
            return known
        variable = self._varying(call.numbers)
        variant = self._compile(call, variable)
        if variant.refusal and variant.variable:  # a few lowerings need their numbers
            variant = self._compile(call, ())
        if not variant.refusal:
            self._seen.append(call.numbers)
        self._variants.append(variant)
        del self._variants[:-_MOST_KEPT], self._seen[:-_MOST_KEPT]
        return variant

    def _varying(self, numbers: Sequence[Number]) -> tuple[int, ...]:
        changed = {p for earlier in self._seen for p, number in enumerate(numbers) if earlier[p] != number}
        sizes = {tuple(n for n in seen if n.is_size) for seen in (*self._seen, numbers)}
        return tuple(sorted(p for p in changed if len(sizes) > _FIXED_SIZES or not numbers[p].is_size))

    def _compile(self, call: Call, variable: tuple[int, ...]) -> Variant:
        fixed = {place: number.value for place, number in enumerate(call.numbers) if place not in variable}
        try:
            traced = trace(self._overload, call, variable)
        except (DataDependentOutputException, DynamicOutputShapeException):
            return Variant({}, (), refusal="the size of a tensor in it depends on data")
        except UnsupportedOperatorException:
            return Variant({}, (), refusal="it has no lowering")
        except Exception as error:  # for wrong arguments, the CPU will raise eager mode's own error
            cause = first_line(error)
            return Variant(fixed, variable, refusal=f"it cannot be traced ({type(error).__name__}: {cause})")
        try:
            planned = plan_for(traced.module, Options(vendor=False))
        except LimitError as error:
            return Variant(fixed, variable, refusal=str(error))
        for step in planned.steps:
            if isinstance(step, plan.Call) and step.role != "host":
                is_final = step.operator not in LOWERINGS or step.reason.startswith(LACKING_TYPE)
                return Variant(*(({}, ()) if is_final else (fixed, variable)), refusal=step.reason)
        return Variant(fixed, variable, traced.holds, traced.guards_floats, Runner(planned), traced.results)
