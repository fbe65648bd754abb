"""Runs samples forwards and backwards: eagerly, or traced into one graph."""

from dataclasses import dataclass, field
from unittest import mock

import torch
from torch._functorch._aot_autograd import graph_compile
from torch._functorch.aot_autograd import aot_function, make_boxed_func
from torch.utils import _pytree as pytree

from ricci.pytorch.backend.compilation import plan_for
from ricci.pytorch.backend.decompositions import decompositions
from ricci.pytorch.backend.execution import Runner
from ricci.pytorch.backend.options import Options
from ricci.pytorch.backend.partition import partition
from ricci.pytorch.backend.plan import Call, Kernels


@dataclass
class Observed:
    """What a sample gave."""

    results: list
    arguments: list  # after the call
    gradients: list = field(default_factory=list)
    traced_strides: list = field(default_factory=list)  # of the results


class Ricci:
    """Compiles graphs as the backend does, and notes what became of their operators."""

    def __init__(self):
        self.settings = {
            "decompositions": decompositions(),
            "partition_fn": partition,
        }
        self.kernels, self.lowered, self.fallbacks = 0, set(), set()

    def __call__(self, graph, _):
        plan = plan_for(graph, Options(vendor=False))
        calls = [step for step in plan.steps if isinstance(step, Call) and step.role != "host"]
        called = {call.name for call in calls}
        self.kernels += sum(len(step.executable.launches) for step in plan.steps if isinstance(step, Kernels))
        self.fallbacks |= {(str(call.operator), call.reason) for call in calls}
        self.lowered |= {str(node.target) for node in graph.graph.nodes if node.name not in called}
        return Runner(plan)


class Control:
    """Traces with nothing of Ricci's, and runs the graph in ATen."""

    def __init__(self):
        self.settings = {}

    def __call__(self, graph, _):
        return make_boxed_func(graph.forward)


def _is_tensor(value):
    return isinstance(value, torch.Tensor)


def _is_plain(value):
    return _is_tensor(value) and value.layout is torch.strided


def _with_copies(sample, results):
    """AOTAutograd makes a view of an argument again by itself. Only a copy of it passes through a kernel."""
    return results + [results[i].clone(memory_format=torch.contiguous_format) for i in sample.views]


def _backward(samples, observed, structures):
    outputs, pulls = [], []
    for sample, seen, structure in zip(samples, observed, structures):
        if not any(tensor.requires_grad for tensor in seen.arguments):
            continue
        returned = pytree.tree_unflatten(seen.results[: structure.num_leaves], structure)
        generator = torch.Generator().manual_seed(sample.number)
        for part in pytree.tree_leaves(
            [sample.differentiable(returned), seen.results[structure.num_leaves :]]
        ):
            if _is_plain(part) and (part.is_floating_point() or part.is_complex()):
                # Exact in every type, so that the run in float64 has the same ones.
                pull = torch.randint(-64, 65, part.shape, generator=generator) / 32
                if part.requires_grad:
                    outputs.append(part)
                    pulls.append(pull.to(part))
    wanted = [(seen, tensor) for seen in observed for tensor in seen.arguments if tensor.requires_grad]
    tensors = [tensor for _, tensor in wanted]
    found = (
        torch.autograd.grad(outputs, tensors, pulls, allow_unused=True) if outputs else [None] * len(tensors)
    )
    for (seen, tensor), gradient in zip(wanted, found):
        seen.gradients.append(torch.zeros_like(tensor) if gradient is None else gradient)


def eagerly(sample, precise=False):
    """Also notes which results are views, and whether the sample draws random numbers."""
    tensors = sample.fresh_tensors(precise)
    before = _generator_state()
    results, structure = pytree.tree_flatten(sample(tensors, precise))
    if not precise:
        sample.is_random = before != _generator_state()
        sample.views = [i for i, part in enumerate(results) if any(_shares(part, t) for t in tensors)]
    observed = Observed(_with_copies(sample, results), tensors)
    _backward([sample], [observed], [structure])
    return observed


def _generator_state():
    states = [torch.get_rng_state(), *(torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else ())]
    return [state.numpy().tobytes() for state in states]


def _shares(a, b):
    return _is_plain(a) and _is_plain(b) and torch._C._is_alias_of(a, b)


def traced(samples, compiler, dynamic):
    """All in one graph, since much of the cost of tracing is for each graph."""
    structures, strides = [None] * len(samples), [None] * len(samples)

    def function(arguments):
        returned = []
        for i, (sample, tensors) in enumerate(zip(samples, arguments)):
            results, structures[i] = pytree.tree_flatten(sample(tensors))
            returned.append(_with_copies(sample, results))
            strides[i] = [tuple(map(_hint, r.stride())) if _is_plain(r) else None for r in returned[-1]]
        return returned

    arguments = [sample.fresh_tensors() for sample in samples]
    compiled = aot_function(
        function, compiler, keep_inference_input_mutations=True, dynamic=dynamic, **compiler.settings
    )
    # That pass needs the sizes as arguments of the graph, which only Dynamo makes them.
    with mock.patch.object(graph_compile, "tensorify_python_scalars"):
        observed = [Observed(*parts) for parts in zip(compiled(arguments), arguments)]
    for seen, foretold in zip(observed, strides):
        seen.traced_strides = foretold
    _backward(samples, observed, structures)
    return observed


def _hint(size):
    return size if isinstance(size, int) else size.node.hint
