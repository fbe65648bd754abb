"""`torch.compile(model, backend="ricci")`. See docs/architecture.md for the way through."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from torch._dynamo.backends.common import aot_autograd
from torch._guards import TracingContext
from torch.fx import GraphModule

from ricci.compilation.crew import standing_by
from ricci.compilation.pipeline import collector_paused
from ricci.pytorch.backend.bool_masks import spell_out_masks
from ricci.pytorch.backend.compilation import plan_for
from ricci.pytorch.backend.decompositions import decompositions
from ricci.pytorch.backend.execution import Runner
from ricci.pytorch.backend.options import Options
from ricci.pytorch.backend.overlaps import guarded
from ricci.pytorch.backend.partition import partition
from ricci.pytorch.backend.plan import Plan
from ricci.pytorch.backend.promises import with_zeros_stored


def compile_graph(
    module: GraphModule,
    example_inputs: Sequence[Any],
    *,
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
    observer: Callable[[Plan], None] | None = None,
) -> Callable[..., Any]:
    """The entry point. Inductor's modes mean nothing here: graphs are always replayed."""
    chosen = Options.of(options)

    def compile_part(graph: GraphModule, _: Sequence[Any]) -> Runner:
        plan = plan_for(graph, chosen)
        if (tracing := TracingContext.try_get()) and tracing.fw_metadata:
            tracing.fw_metadata.bw_donated_idxs = []  # a plan copies what `retain_graph` keeps
        if observer:
            observer(plan)
        return Runner(plan)

    # An observer is shown every plan now, even that of a backward graph which never runs.
    caching = nullcontext() if observer else _caching(module, example_inputs, chosen)
    with collector_paused(), standing_by(), caching as compilers:
        spell_out_masks(module)
        forward, backward = compilers or (compile_part, compile_part)
        backend = aot_autograd(
            fw_compiler=forward,
            bw_compiler=backward,
            decompositions=decompositions(chosen.vendor),
            partition_fn=partition,
            keep_inference_input_mutations=True,
        )
        compiled = with_zeros_stored(backend(module, example_inputs), example_inputs)
        return guarded(compiled, module, example_inputs)


def _caching(module: GraphModule, inputs: Sequence[Any], options: Options) -> AbstractContextManager[Any]:
    try:
        from ricci.pytorch.backend.caching import compilers
    except ImportError:  # it rests on private parts of PyTorch
        return nullcontext()
    return compilers(module, inputs, options)
