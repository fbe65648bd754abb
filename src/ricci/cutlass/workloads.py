"""What profiling runs: each kind of problem that a set serves, with its data, its reference and its peers."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

import ricci
from ricci.cutlass.instances import FLOAT8, NONE, Instance, Shape, bias_type, size_of
from ricci.cutlass.kernels import Operands
from ricci.errors import Error

_BETA = 0.5
_INT8_DEVIATION = 74  # of its values, drawn evenly
# Room for sums in another order, or with fewer digits, as a share of the results' root mean square.
_SLACK, _FLOAT8_SLACK, _FAST_SLACK = 1e-3, 1e-2, 6e-2


@dataclass(frozen=True, order=True)
class Kind:
    """What a call fixes, apart from its sizes. D is row-major."""

    a: str
    b: str
    c: str
    d: str
    layout_a: str
    layout_b: str
    scaling: str
    bias: bool
    is_fast: bool

    def __str__(self) -> str:
        extras = {
            f"{self.scaling}-wise scales": self.scaling != NONE,
            "bias": self.bias,
            f"C of {self.c}": self.c != NONE,
            "fast accumulation": self.is_fast,
        }
        product = f"{self.a} by {self.layout_a}s x {self.b} by {self.layout_b}s -> {self.d}"
        return ", ".join([product, *(extra for extra, applies in extras.items() if applies)])


def kinds_of(instances: Iterable[Instance]) -> list[Kind]:
    """A plain kernel that can add a C is tried with one, and without."""
    kinds = set()
    for instance in instances:
        i = instance if instance.layout_d == "row" else instance.transposed()
        kinds.add(kind := Kind(i.a, i.b, i.c, i.d, i.layout_a, i.layout_b, i.scaling, i.bias, i.is_fast))
        kinds.add(kind if i.is_fused else replace(kind, c=NONE))
    return sorted(kinds)


class Workload:
    def __init__(self, kind: Kind, shape: Shape, device: torch.device) -> None:
        self.kind, self.device, (m, n, k) = kind, device, shape
        self._random = torch.Generator(device).manual_seed(0)
        is_int8 = kind.a == "int8"
        # Results stay within the range of D, and neither the bias nor C drowns in them.
        deviation = k**0.5 * _INT8_DEVIATION ** (2 * is_int8)
        overflows = kind.scaling == NONE and kind.d != "int32" and (is_int8 or size_of(kind.d) == 1)
        size = _INT8_DEVIATION / 2 if kind.d == "int8" else 1
        self.alpha, self.beta = size / deviation if overflows else 1.0, 1.0 if kind.d == "int32" else _BETA
        scale_a = scale_b = None
        if kind.scaling != NONE:
            per_row, per_column = ((m, 1), (1, n)) if kind.scaling == "row" else ((), ())
            scale_a, scale_b = self._uniform(per_row) * size, self._uniform(per_column) / deviation
        self.d = torch.empty(m, n, dtype=getattr(torch, kind.d), device=device)
        self.operands = Operands(
            self._matrix(kind.a, m, k, kind.layout_a),
            self._matrix(kind.b, k, n, kind.layout_b),
            None if kind.c == NONE else self._matrix(kind.c, m, n, "row"),
            scale_a,
            scale_b,
            self._matrix(bias_type(kind.d), 1, n, "row")[0] if kind.bias else None,
        )
        self.problem = self.operands.problem(self.d, kind.scaling, self.alpha, self.beta, kind.is_fast)
        self._expected: Tensor | None = None

    def _uniform(self, shape: tuple[int, ...]) -> Any:
        return torch.rand(shape, generator=self._random, device=self.device) + 0.5

    def _matrix(self, dtype: str, rows: int, columns: int, layout: str) -> Tensor:
        shape, options = (
            (rows, columns) if layout == "row" else (columns, rows),
            {"generator": self._random, "device": self.device},
        )
        draw: Any = partial(torch.randint, -128, 128) if dtype.startswith("int") else torch.randn
        stored: Tensor = draw(shape, **options).to(getattr(torch, dtype))
        return stored if layout == "row" else stored.T

    def _reference(self) -> Tensor:
        """In float64, which no setting of PyTorch's can make less exact."""
        a, b, c, scale_a, scale_b, bias, _ = (None if x is None else x.double() for x in self.operands)
        assert a is not None and b is not None
        exact = (a @ b).mul_(self.alpha)
        if scale_a is not None and scale_b is not None:
            exact.mul_(scale_a).mul_(scale_b)
        for addend, factor in ((bias, 1), (c, self.beta)):
            exact = exact if addend is None else exact.add_(addend, alpha=factor)
        limits = (torch.finfo if self.d.is_floating_point() else torch.iinfo)(self.d.dtype)
        return exact.clamp_(limits.min, limits.max)

    def error(self, run: Callable[[], object]) -> float:
        """The largest, as a share of what is allowed."""
        self.d.view(torch.uint8).fill_(0xFF if self.d.is_floating_point() else 0x55)  # so that gaps show
        run()
        if self._expected is None:
            self._expected = self._reference()
        kind, expected = self.kind, self._expected
        slack = _FAST_SLACK if kind.is_fast else _FLOAT8_SLACK if kind.a in FLOAT8 else _SLACK
        if self.d.is_floating_point():
            limits = torch.finfo(self.d.dtype)
            allowed = (
                expected.abs()
                .add_(limits.tiny)
                .mul_(limits.eps)
                .add_(slack * expected.norm() / expected.numel() ** 0.5)
            )
        else:
            allowed = expected.new_tensor(0.5 if kind.d == "int32" else 1)
        return (
            self.d.double().sub_(expected).abs_().div_(allowed).nan_to_num_(torch.inf, torch.inf).max().item()
        )

    def cublas(self) -> Callable[[], object] | None:
        """PyTorch's call for all of it, if there is one."""
        kind, (a, b, c, scale_a, scale_b, bias, _) = self.kind, self.operands
        call: Callable[[], object]
        if kind.a in FLOAT8 and c is None:
            scales = [self._uniform(()) if scale is None else scale for scale in (scale_a, scale_b)]
            options = {"bias": bias, "out_dtype": self.d.dtype, "use_fast_accum": kind.is_fast}
            call = partial(torch._scaled_mm, a, b, *scales, **options)  # type: ignore[arg-type]
        elif kind.scaling != NONE or (kind.bias and c is not None):
            return None
        elif kind.d == "int32" and c is None:
            call = partial(torch._int_mm, a, b)
        elif kind.a == kind.d != "int8" and (addend := bias if kind.bias else c) is not None:
            call = partial(torch.addmm, addend, a, b, beta=1 if kind.bias else self.beta)
        elif kind.a == kind.d != "int8":
            call = partial(torch.matmul, a, b)
        else:
            return None
        with suppress(RuntimeError, ValueError):  # it has its own rules for sizes and types
            call()
            return call
        return None

    def ricci(self) -> Callable[[], object] | None:
        """Ricci's own kernel, with whatever tuning records there are."""
        kind, (a, b, c, scale_a, scale_b, bias, _) = self.kind, self.operands
        left, a = ("a[M, K]", a) if kind.layout_a == "row" else ("a[K, M]", a.T)
        right, b = ("b[K, N]", b) if kind.layout_b == "row" else ("b[N, K]", b.T)
        scales = {NONE: "", "tensor": " * p[] * q[]", "row": " * p[M, 0] * q[0, N]"}[kind.scaling]
        value = "t[M, N]" + f" * {self.alpha}" * (self.alpha != 1) + scales + " + bias[N]" * kind.bias
        value += ("" if c is None else " + c[M, N]") + f" * {self.beta}" * (c is not None and self.beta != 1)
        sums = "int32" if kind.a == "int8" else "float32"
        with suppress(Error):
            op = ricci.op(f"t[M, N]: {sums} +=! {left} * {right}; d[M, N]: {kind.d} = {value}")
            call = partial(op, *(x for x in (a, b, scale_a, scale_b, bias, c) if x is not None))
            call()
            return call
        return None
