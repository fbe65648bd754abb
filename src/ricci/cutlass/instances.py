"""One kernel's parameters, in the words of a configuration."""

from dataclasses import dataclass, replace
from typing import Any, Self, TypeAlias

Shape: TypeAlias = tuple[int, int, int]

AUTO, NONE = "auto", "none"
BY_CUTLASS = "cutlass"  # a schedule that is left to its builder, and so is absent from the name
AMPERE, HOPPER = "sm_80", "sm_90a"
FLOAT8 = ("float8_e4m3fn", "float8_e5m2")
# CUTLASS's name for each, in the order of the C interface.
TYPES = {
    **{NONE: "void", "float32": "f32", "float16": "f16", "bfloat16": "bf16"},
    **{"float8_e4m3fn": "e4m3", "float8_e5m2": "e5m2", "int8": "s8", "int32": "s32"},
}
SCALINGS = (NONE, "tensor", "row")  # in the order of the C interface
WIDEST_BYTES = 16  # of a load, and what TMA needs
_OTHER_LAYOUT = {"row": "column", "column": "row"}


def size_of(dtype: str) -> int:
    return {NONE: 0, "float32": 4, "int32": 4, "float16": 2, "bfloat16": 2}.get(dtype, 1)


def bias_type(d: str) -> str:
    return d if size_of(d) == 2 else "float32"


def shown(value: Any) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return "x".join(map(str, value)) if isinstance(value, tuple) else str(value or AUTO)


@dataclass(frozen=True, kw_only=True)
class Instance:
    """A number that is 0 stands for `auto`."""

    architecture: str = HOPPER
    a: str
    b: str = AUTO
    c: str = NONE
    d: str = AUTO
    accumulator: str = AUTO
    layout_a: str = "row"
    layout_b: str = "column"
    layout_d: str = "row"  # and C's
    alignment: int = 0  # of A and B, in elements
    tile: Shape
    cluster: Shape = (1, 1, 1)
    stages: int = 0
    mainloop: str = AUTO
    epilogue: str = AUTO
    scheduler: str = "default"
    fast_accumulation: bool = False
    scaling: str = NONE
    bias: bool = False

    @property
    def is_fused(self) -> bool:
        return self.scaling != NONE or self.bias

    @property
    def is_aligned(self) -> bool:
        return self.alignment * size_of(self.a) == WIDEST_BYTES

    @property
    def is_fast(self) -> bool:
        """Whether its sums keep fewer digits than float32's."""
        never_promotes = self.a in FLOAT8 and not self.is_aligned  # the mainloop with cp.async
        return self.fast_accumulation or never_promotes or self.accumulator == "float16"

    @property
    def stage_bytes(self) -> int:
        m, n, k = self.tile
        return (m + n) * k * size_of(self.a)

    @property
    def usual_d(self) -> str:
        if self.a == "int8" and not self.is_fused:
            return "int32"
        return self.a if size_of(self.a) == 2 else "bfloat16"

    def result_alignment(self, dtype: str) -> int:
        """Of C or D, in elements."""
        widest = WIDEST_BYTES // max(1, size_of(dtype))
        if self.architecture == AMPERE:
            return min(self.alignment, widest, 8)
        return widest if self.epilogue == "tma" else 1

    def settled(self) -> Self:
        """With no `auto` left, but for Hopper's stages, which CUTLASS counts."""
        typed = self._with(b=self.a, d=self.usual_d, accumulator="int32" if self.a == "int8" else "float32")
        typed = replace(typed, alignment=self.alignment or WIDEST_BYTES // size_of(self.a))
        return typed._for_ampere() if self.architecture == AMPERE else typed._for_hopper()

    def _with(self, **defaults: str) -> Self:
        chosen: dict[str, Any] = {key: value for key, value in defaults.items() if getattr(self, key) == AUTO}
        return replace(self, **chosen)

    def _for_hopper(self) -> Self:
        persistent = "pingpong" if self.tile[0] % 128 else "cooperative"
        is_persistent = self.is_aligned or self.scheduler == "stream_k"
        chosen = self._with(mainloop=persistent if is_persistent else "warpspecialized")
        stores = "tma" if self.is_aligned and (self.is_fused or self.tile[1] % 16 == 0) else "nosmem"
        return chosen._with(epilogue=BY_CUTLASS if self.mainloop == BY_CUTLASS else stores)

    def _for_ampere(self) -> Self:
        """These kernels have a column-major D, and a C unless they are fused. The registry transposes."""
        chosen = self._with(mainloop=BY_CUTLASS, epilogue=BY_CUTLASS)
        c = self.d if self.c == NONE and not self.is_fused else self.c
        chosen = replace(chosen, c=c, stages=self.stages or 3)
        return chosen.transposed() if self.layout_d == "row" else chosen

    def transposed(self) -> Self:
        """For the same memory, read as D' = B' A'."""
        layouts = (_OTHER_LAYOUT[layout] for layout in (self.layout_b, self.layout_a, self.layout_d))
        turned: dict[str, Any] = dict(zip(("layout_a", "layout_b", "layout_d"), layouts))
        return replace(self, a=self.b, b=self.a, **turned)
