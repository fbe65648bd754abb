"""What `ricci.explain` returns for a model."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from ricci.ir import ops
from ricci.pytorch.backend import compile_graph
from ricci.pytorch.backend.plan import Call, Kernels, Plan
from ricci.runtime.report import KernelReport, kernel_reports, kernel_table, table

_NO_LIMIT = 10**6


@dataclass(frozen=True)
class CallReport:
    operator: str
    node: str
    reason: str


@dataclass(frozen=True, repr=False)
class ModelReport:
    graphs: int
    kernels: list[KernelReport]
    vendor_calls: list[CallReport]
    fallbacks: list[CallReport]
    arena_bytes: int  # the largest

    def __str__(self) -> str:
        counts = f"{len(self.vendor_calls)} vendor calls, {len(self.fallbacks)} fallbacks"
        lines = [f"{self.graphs} graphs: {len(self.kernels)} kernels, {counts}", *kernel_table(self.kernels)]
        for title, calls in (("vendor call", self.vendor_calls), ("fallback", self.fallbacks)):
            rows = [(call.operator, call.node, call.reason) for call in calls]
            lines += table([(title, "node", "why"), *rows]) if calls else []
        return "\n".join([*lines, f"arena: {self.arena_bytes:,} bytes"])

    __repr__ = __str__


def explain(
    model: Callable[..., Any], args: tuple[Any, ...], named: Mapping[str, Any], settings: Mapping[str, Any]
) -> ModelReport:
    plans: list[Plan] = []
    backend = partial(compile_graph, observer=plans.append)
    limits = {"recompile_limit": _NO_LIMIT, "accumulated_recompile_limit": _NO_LIMIT}
    with (
        torch._dynamo.config.patch(limits),
        torch._functorch.config.patch(force_non_lazy_backward_lowering=True),
    ):
        torch.compile(_uncompiled(model), backend=backend, **settings)(*args, **named)
    steps = [step for plan in plans for step in plan.steps]
    executables = [step.executable for step in steps if isinstance(step, Kernels)]

    def calls(role: str) -> list[CallReport]:
        found = (step for step in steps if isinstance(step, Call) and step.role == role)
        return [CallReport(str(call.operator), call.name, call.reason) for call in found]

    kernels = [kernel for executable in executables for kernel in kernel_reports(executable, ops.hint)]
    arena = max((ops.hint(executable.arena_bytes) for executable in executables), default=0)
    return ModelReport(len(plans), kernels, calls("vendor"), calls("fallback"), arena)


def _uncompiled(model: Any) -> Any:
    return getattr(model, "_orig_mod", None) or getattr(model, "_torchdynamo_orig_callable", model)
