"""What `ricci.explain` returns for a model."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from types import CodeType
from typing import Any

import torch
from torch._C._dynamo.eval_frame import reset_code
from torch._dynamo.symbolic_convert import InstructionTranslator
from torch.fx import GraphModule

from ricci.ir import ops
from ricci.pytorch.backend import compile_graph
from ricci.pytorch.backend.options import Options
from ricci.pytorch.backend.overlaps import changed_inputs
from ricci.pytorch.backend.plan import Call, Kernels, Plan, leaves
from ricci.pytorch.backend.restoring import restored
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
    return report_on(_plans(_uncompiled(model), args, named, settings))


def report_on(plans: Sequence[Plan]) -> ModelReport:
    steps = [step for plan in plans for step in plan.steps]
    executables = [step.executable for step in steps if isinstance(step, Kernels)]

    def calls(role: str) -> list[CallReport]:
        found = (step for step in steps if isinstance(step, Call) and step.role == role)
        return [CallReport(_operator(call), call.name, call.reason) for call in found]

    kernels = [kernel for executable in executables for kernel in kernel_reports(executable, ops.hint)]
    arena = max((ops.hint(executable.arena_bytes) for executable in executables), default=0)
    return ModelReport(len(plans), kernels, calls("vendor"), calls("fallback"), arena)


def _plans(
    model: Callable[..., Any], args: tuple[Any, ...], named: Mapping[str, Any], settings: Mapping[str, Any]
) -> list[Plan]:
    Options.of(settings["options"])  # Dynamo would wrap the error in one of its own
    plans: list[Plan] = []
    codes: set[CodeType] = set()

    def backend(module: GraphModule, inputs: Sequence[Any], **given: Any) -> Callable[..., Any]:
        codes.add(InstructionTranslator.current_tx().f_code)
        changed = changed_inputs(module, inputs)
        compiled = compile_graph(module, inputs, observer=plans.append, **given)

        def run(*inputs: Any) -> Any:
            originals.keep_inputs(changed, inputs)
            return compiled(*inputs)

        return run

    limits = {"recompile_limit": _NO_LIMIT, "accumulated_recompile_limit": _NO_LIMIT}
    with (
        restored(model) as originals,
        torch._dynamo.config.patch(limits),
        torch._functorch.config.patch(force_non_lazy_backward_lowering=True),
    ):
        originals.keep(leaves([args, named]))
        try:
            torch.compile(model, backend=backend, **settings)(*args, **named)
        finally:
            for code in codes:  # or they would count towards the limit of recompilations
                reset_code(code)
    return plans


def _operator(call: Call) -> str:
    """PyTorch wraps one that has effects, changes an argument, or is checkpointed and random."""
    return str(next((arg for arg in call.args if isinstance(arg, torch._ops.OpOverload)), call.operator))


def _uncompiled(model: Any) -> Any:
    return getattr(model, "_orig_mod", getattr(model, "_torchdynamo_orig_callable", model))
