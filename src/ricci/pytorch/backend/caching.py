"""Keeps a graph's plans on disk with AOTAutograd's wrappers, so that a later process runs only Dynamo.

AOTAutograd can save and restore its wrappers, but only for Inductor's key and in Inductor's folder. So for
the length of one compilation, the three functions that name, find and save an entry are replaced.
"""

import io
import operator
import pickle
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from typing import Any, TypeAlias
from unittest.mock import patch

import torch
from torch._functorch._aot_autograd import autograd_cache
from torch._inductor.output_code import OutputCode
from torch.fx import GraphModule
from torch.utils._python_dispatch import _disable_current_modes

from ricci import cache
from ricci.errors import Error
from ricci.pytorch.backend.compilation import expect, is_large, plan_for
from ricci.pytorch.backend.execution import Runner
from ricci.pytorch.backend.keys import Key, key_of, unrestorable_guards
from ricci.pytorch.backend.options import Options
from ricci.pytorch.backend.plan import Plan

Run: TypeAlias = Callable[[list[Any]], Any]
Compiler: TypeAlias = Callable[[GraphModule, Sequence[Any]], Run]

_TOKEN = "ricci"  # what AOTAutograd takes for the key
_SETTINGS = {
    "force_autograd_cache": True,
    "enable_autograd_cache": True,
    "enable_remote_autograd_cache": False,
    "bundled_autograd_cache": True,
    "autograd_cache_normalize_inputs": False,
    "force_non_lazy_backward_lowering": True,  # so that the entry is made here; `_Part` is lazy instead
}
_without_modes: Any = _disable_current_modes


@contextmanager
def compilers(
    module: GraphModule, inputs: Sequence[Any], options: Options
) -> Iterator[tuple[Compiler, Compiler] | None]:
    """AOTAutograd's forward and backward compilers, or None if the graph cannot be cached.

    While this is open, AOTAutograd may find that it needs neither.
    """
    with ExitStack() as stack:
        key = key_of(module, inputs, options)
        yield _installed(_Entry(key, module, inputs, options), stack) if key else None


def _installed(entry: "_Entry", stack: ExitStack) -> tuple[Compiler, Compiler] | None:
    try:
        stack.enter_context(patch.object(autograd_cache, "autograd_cache_key", entry.name))
        stack.enter_context(patch.object(autograd_cache.AOTAutogradCache, "_lookup", entry.find))
        stack.enter_context(patch.object(autograd_cache.AOTAutogradCache, "save", entry.keep))
        settings: Any = torch._functorch.config
        for name, value in _SETTINGS.items():
            stack.enter_context(settings.patch(name, value))
    except (AttributeError, KeyError):  # another version of PyTorch
        stack.close()
        return None
    return entry.compile_forward, entry.compile_backward


class _Part(OutputCode):
    """A forward or a backward graph. Its plan may wait until its first call."""

    def __init__(self, plan: Plan | Callable[[], Plan]) -> None:
        self._boxed_call = True  # on the instance, since Dynamo's wrappers copy only those
        self.plan = plan

    def __reduce__(self) -> tuple[Any, ...]:
        return _Part, (self.plan,)

    @cached_property
    def _run(self) -> Runner:
        return Runner(self.plan if isinstance(self.plan, Plan) else self.plan())

    def __call__(self, inputs: Any) -> Any:
        return self._run(inputs)

    def post_compile(self, *_: Any, **__: Any) -> None:
        pass


class _Entry:
    """It is written once AOTAutograd has handed over its wrappers, and every part has a plan."""

    def __init__(self, key: Key, module: GraphModule, inputs: Sequence[Any], options: Options) -> None:
        self._key, self._options, self._is_named = key, options, False
        self._module = module
        self._sizes = [x for x in inputs if isinstance(x, torch.SymInt)]
        self._guards = unrestorable_guards(self._sizes)
        self._parts: list[_Part] = []
        self._wrappers: Any = None

    def name(self, *_: Any, **__: Any) -> tuple[str, list[str]]:
        if self._is_named:
            raise autograd_cache.BypassAOTAutogradCache("another graph is compiled while Ricci's is traced")
        self._is_named = True
        return _TOKEN, []

    def find(self, *_: Any, **__: Any) -> tuple[Any, bytes] | None:
        if (content := cache.get(self._key.parts)) is not None:
            with suppress(Exception), _without_modes():  # a damaged entry is built again
                return pickle.loads(content), content
        expect(self._module, self._options)
        return None

    def compile_forward(self, graph: GraphModule, _: Sequence[Any]) -> Run:
        self._parts.append(part := _Part(plan_for(graph, self._options)))
        return part

    def compile_backward(self, graph: GraphModule, inputs: Sequence[Any]) -> Run:
        """Many a backward graph never runs. But lowering may add guards on sizes, and those cannot wait."""
        if any(isinstance(x, torch.SymInt) for x in inputs):
            return self.compile_forward(graph, inputs)
        graphs = [graph]  # emptied, since Dynamo's wrapper keeps a copy of the part's attributes

        def plan() -> Plan:
            if graphs:
                part.plan = plan_for(graphs[0], self._options)
                graphs.clear()
                self._write()
            assert isinstance(part.plan, Plan)
            return part.plan

        self._parts.append(part := _Part(plan))
        if not (is_large(graph) or self._options.tune):  # it is done while the forward's kernels compile
            with suppress(Error):  # which is raised again if it runs
                plan()
        return part

    def keep(self, name: str, wrappers: Any, *_: Any, **__: Any) -> None:
        if name == _TOKEN:
            # Otherwise a backward that was compiled ahead refuses `retain_graph`. A plan copies what is kept.
            wrappers.runtime_metadata.bw_donated_idxs = []
            if unrestorable_guards(self._sizes) == self._guards:
                self._wrappers = wrappers
                self._write()

    def _write(self) -> None:
        if self._wrappers is None or not all(isinstance(part.plan, Plan) for part in self._parts):
            return
        key = self._key.now()
        # Tuning leaves the very records that the plans were made from.
        if key and self._key == (replace(key, records=self._key.records) if self._options.tune else key):
            with suppress(Exception), _without_modes():  # a graph may hold something that pickle cannot
                content = io.BytesIO()
                _Pickler(content).dump(self._wrappers)
                cache.put(key.parts, content.getvalue())


def _operator_named(name: str) -> Any:
    return operator.attrgetter(name)(torch.ops)


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, torch._ops.OpOverload | torch._ops.OpOverloadPacket):
            return _operator_named, (str(value),)
        return NotImplemented
