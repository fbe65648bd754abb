"""An op that is called as AutoRT's are."""

from collections.abc import Sequence
from typing import Any

from ricci.errors import ArgumentTypeError
from ricci.runtime.op import Op


class Exported:
    """Takes the tensors by position and the numbers as `extra`. `op` is the `ricci.Op` behind it."""

    def __init__(self, op: Op) -> None:
        self.op = op
        parameters = list(op._script.parameters.values())
        self._tensors = [p.name for p in parameters if p.role == "tensor"]
        self._numbers = [p.name for p in parameters if p.role != "tensor"]
        self._written = [place for place, name in enumerate(self._tensors) if name in op._script.written]
        self._tensors_lead = all(p.role == "tensor" for p in parameters[: len(self._tensors)])

    def __call__(self, *tensors: Any, out: Any = None, extra: Sequence[float] = ()) -> Any:
        """The result's array may be `out`, or follow the inputs; `out` may also be its position."""
        if not isinstance(extra, (list, tuple)) or len(extra) != len(self._numbers):
            raise self._misuse(f"`extra` must be a list of {len(self._numbers)}")
        if type(out) is int:
            if not 0 <= out < len(tensors):
                raise self._misuse(f"`out={out}` is not the position of an argument")
            position, out = out, tensors[out]
            if len(tensors) > len(self._tensors):
                tensors = tensors[:position] + tensors[position + 1 :]
        elif out is None and len(tensors) == len(self._tensors) + 1:
            tensors, out = tensors[:-1], tensors[-1]
        elif out is not None and len(tensors) < len(self._tensors) and len(self._written) == 1:
            (position,) = self._written
            tensors, out = (*tensors[:position], out, *tensors[position:]), None
        if len(tensors) != len(self._tensors):
            raise self._misuse(f"the op takes {len(self._tensors)} tensors, not {len(tensors)}")
        if self._tensors_lead:
            return self.op(*tensors, *extra, out=out)
        by_name = dict(zip([*self._tensors, *self._numbers], [*tensors, *extra]))
        return self.op(*[by_name[name] for name in self.op._script.parameters], out=out)

    def _misuse(self, problem: str) -> ArgumentTypeError:
        return ArgumentTypeError(f"{problem}. Call `{self.signature}`.")

    @property
    def signature(self) -> str:
        extra = [f"extra=[{', '.join(self._numbers)}]"] if self._numbers else []
        return f"{self.op.name}({', '.join([*self._tensors, *extra])})"

    def __repr__(self) -> str:
        return f"<autort op {self.signature}>"
