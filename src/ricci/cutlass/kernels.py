"""A built set, called on torch tensors."""

import numbers
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from ricci.cutlass import candidates
from ricci.cutlass.instances import NONE, SCALINGS, Instance, bias_type
from ricci.cutlass.registry import OTHER_LAYOUTS, TYPE_NUMBERS, Choice, Matrix, Problem, Registry
from ricci.errors import ArgumentError, ArgumentTypeError
from ricci.notation.source import nearest
from ricci.runtime.arrays.layouts import Memory
from ricci.runtime.arrays.tensors import TORCH


@contextmanager
def entered(device: torch.device) -> Iterator[int]:
    """Gives its current stream."""
    if device.type != "cuda":
        raise ArgumentError(f"CUTLASS's kernels take CUDA tensors, and `a` is on {device}")
    with torch.cuda.device(device):
        yield torch._C._cuda_getCurrentRawStream(device.index)


def _type_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def _matrix(tensor: Tensor | None) -> Matrix:
    if tensor is None:
        return Matrix()
    return Matrix(tensor.data_ptr(), TYPE_NUMBERS.get(_type_name(tensor.dtype), -1), *tensor.stride())


class Operands(NamedTuple):
    a: Tensor
    b: Tensor
    c: Tensor | None = None
    scale_a: Tensor | None = None
    scale_b: Tensor | None = None
    bias: Tensor | None = None
    out: Tensor | None = None

    def check(self) -> None:
        given = {name: x for name, x in self._asdict().items() if x is not None or name in ("a", "b")}
        for name, tensor in given.items():
            if not isinstance(tensor, Tensor):
                raise ArgumentTypeError(f"`{name}` takes a torch tensor, not {type(tensor).__name__}")
            if TORCH.plain(name, tensor) is not tensor:
                raise ArgumentError(f"`{name}` is a negated view. Call `resolve_neg()` first.")
            if tensor.device != self.a.device:
                raise ArgumentError(f"`{name}` is on {tensor.device}, but `a` is on {self.a.device}")
            if tensor.requires_grad and torch.is_grad_enabled():
                raise ArgumentError(
                    f"`{name}` requires a gradient, which these kernels lack. Use `no_grad()`."
                )
        if self.a.dim() != 2 or self.b.dim() != 2 or self.a.shape[1] != self.b.shape[0]:
            raise ArgumentError(
                f"`a` is {list(self.a.shape)} and `b` {list(self.b.shape)}, not M x K and K x N"
            )
        for name in ("c", "out"):
            if name in given and given[name].shape != self.shape:
                raise ArgumentError(
                    f"`{name}` is {list(given[name].shape)}, but the result is {list(self.shape)}"
                )
        if self.out is not None:
            self._check_apart(given)

    def _check_apart(self, given: dict[str, Tensor]) -> None:
        memories = {name: Memory(x.data_ptr(), TORCH.layout(name, x)) for name, x in given.items()}
        written = memories.pop("out")
        for name, memory in memories.items():
            if not (name == "c" and memory == written) and memory.shares_elements(written):
                raise ArgumentError(f"`out` and `{name}` share memory")

    @property
    def shape(self) -> tuple[int, int]:
        return self.a.shape[0], self.b.shape[1]

    def scalings(self) -> list[str]:
        """Those that the scales' shapes fit: both do, for a result of one element."""
        (m, n), scales = self.shape, [x for x in (self.scale_a, self.scale_b) if x is not None]
        if not scales:
            return [NONE]
        if len(scales) == 2 and all(x.dtype is torch.float32 and x.is_contiguous() for x in scales):
            is_row = scales[0].shape in ((m,), (m, 1)) and scales[1].shape in ((n,), (1, n))
            if fitting := ["tensor"] * all(x.numel() == 1 for x in scales) + ["row"] * is_row:
                return fitting
        raise ArgumentError(
            f"the scales are two contiguous tensors of float32: of one element each, or of {m} and {n}"
        )

    def problem(self, d: Tensor, scaling: str, alpha: float, beta: float, is_fast: bool) -> Problem:
        bias, wanted = self.bias, bias_type(_type_name(d.dtype))
        if bias is not None and not (
            bias.shape == d.shape[1:] and _type_name(bias.dtype) == wanted and bias.is_contiguous()
        ):
            raise ArgumentError(f"`bias` must be a contiguous {wanted}[{d.shape[1]}]")
        vectors = (None if x is None else x.data_ptr() for x in (self.scale_a, self.scale_b, bias))
        matrices, beta = map(_matrix, (self.a, self.b, self.c, d)), 0 if self.c is None else beta
        sizes = *self.shape, self.a.shape[1]
        return Problem(*sizes, *matrices, alpha, beta, SCALINGS.index(scaling), is_fast, *vectors)


class _Planned(NamedTuple):
    problem: Problem
    choice: Choice
    d: Tensor


class Kernels:
    """A set of CUTLASS kernels. Make one with `ricci.cutlass.load`."""

    def __init__(self, folder: Path) -> None:
        self._registry = Registry(folder)
        self.names: tuple[str, ...] = tuple(self._registry.names)

    def __call__(
        self,
        a: Tensor,
        b: Tensor,
        *,
        scale_a: Tensor | None = None,
        scale_b: Tensor | None = None,
        bias: Tensor | None = None,
        c: Tensor | None = None,
        alpha: float = 1.0,
        beta: float = 1.0,
        out: Tensor | None = None,
        out_dtype: torch.dtype | None = None,
        fast_accumulation: bool = False,
        kernel: str | None = None,
    ) -> Tensor:
        """`alpha * scale_a * scale_b * (a @ b) + bias + beta * c`, by the table or by the `kernel` named."""
        operands = Operands(a, b, c, scale_a, scale_b, bias, out)
        operands.check()
        with entered(a.device) as stream:
            planned = self._plan(operands, alpha, beta, out_dtype, fast_accumulation, kernel)
            launcher(self._registry, planned.problem, planned.choice, a.device)(stream)
        if out is not None:
            TORCH.mark_changed(out)
        return planned.d

    def choose(self, a: Tensor, b: Tensor, **options: Any) -> str:
        """The name of the kernel that a call with these arguments would run."""
        if unknown := sorted(options.keys() - (self.__call__.__kwdefaults__ or {}).keys()):
            raise ArgumentTypeError(f"a call takes no `{unknown[0]}`")
        operands = Operands(a, b, *(options.pop(name, None) for name in Operands._fields[2:]))
        operands.check()
        with entered(a.device):
            return self.names[int(self._plan(operands, **options).choice.instance)]

    def offer(self) -> Self:
        """Lets `op.tune` try these kernels in this process, and lets ops use those that have won."""
        candidates.offer(self._registry)
        return self

    def _plan(
        self,
        operands: Operands,
        alpha: float = 1.0,
        beta: float = 1.0,
        out_dtype: torch.dtype | None = None,
        fast_accumulation: bool = False,
        kernel: str | None = None,
    ) -> _Planned:
        registry, closest = self._registry, 0
        if not all(isinstance(number, numbers.Real) for number in (alpha, beta)):
            raise ArgumentTypeError("`alpha` and `beta` take Python numbers")
        if max(abs(alpha), abs(beta)) > torch.finfo(torch.float32).max:
            raise ArgumentError("`alpha` and `beta` must fit float32")
        if kernel is not None and kernel not in self.names:
            guess = nearest(str(kernel), self.names, longest=2 * max(map(len, self.names), default=0))
            raise ArgumentError(f"the set has no kernel `{kernel}`. {guess}")
        for d in self._results(operands, out_dtype, kernel):
            for scaling in operands.scalings():
                problem = operands.problem(d, scaling, alpha, beta, bool(fast_accumulation))
                found = registry.check(problem, kernel) if kernel else registry.choose(problem)
                if isinstance(found, Choice):
                    return _Planned(problem, found, d)
                closest = max(closest, found)
            if closest != OTHER_LAYOUTS:  # or the result's layout would depend on its sizes
                break
        given = " by ".join(
            f"{_type_name(x.dtype)}{list(x.shape)} with strides {x.stride()}" for x in operands[:2]
        )
        subject, end = (f"`{kernel}` cannot", "") if kernel else ("no kernel can", ". For the closest")
        raise registry.refusal(closest, f"{subject} multiply {given} into {_type_name(d.dtype)}{end}")

    def _results(self, operands: Operands, dtype: torch.dtype | None, kernel: str | None) -> Iterator[Tensor]:
        """Row-major, unless the set has only the other layout."""
        if not isinstance(dtype, torch.dtype | None):
            raise ArgumentTypeError(f"`out_dtype` takes a torch.dtype, not {dtype!r}")
        if operands.out is not None:
            if dtype not in (None, operands.out.dtype):
                raise ArgumentTypeError(f"`out` is {operands.out.dtype}, but `out_dtype` is {dtype}")
            yield operands.out
            return
        (m, n), dtype = operands.shape, dtype or self._result_type(operands, kernel)
        yield torch.empty(m, n, dtype=dtype, device=operands.a.device)
        yield torch.empty(n, m, dtype=dtype, device=operands.a.device).T

    def _result_type(self, operands: Operands, kernel: str | None) -> Any:
        """The only one that the set has for these operands, or else a configuration's default."""
        types, scaling = {_type_name(x.dtype) for x in (operands.a, operands.b)}, operands.scalings()[0]
        fitting = (i for name, i in self._registry.instances.items() if kernel in (None, name))
        results = {i.d for i in fitting if {i.a, i.b} == types and i.scaling == scaling}
        usual = Instance(a=min(types), tile=(0, 0, 0), scaling=scaling, bias=operands.bias is not None)
        return getattr(torch, results.pop() if len(results) == 1 else usual.usual_d)

    def __repr__(self) -> str:
        return f"<{len(self.names)} CUTLASS kernels from {self._registry.folder}>"


def launcher(
    registry: Registry, problem: Problem, choice: Choice, device: torch.device
) -> Callable[[int], None]:
    """It takes a stream: the one that is current now, for which the workspace is allocated."""
    size = choice.workspace_bytes
    workspace = torch.empty(size, dtype=torch.uint8, device=device) if size else None
    return lambda stream: registry.run(
        problem, choice, 0 if workspace is None else workspace.data_ptr(), stream
    )
