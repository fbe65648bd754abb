"""Runs a random program on a target and on the interpreter, with random sizes, layouts and parameters."""

import re
from collections.abc import Iterator, Set
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from itertools import pairwise
from math import inf, prod
from random import Random
from typing import Any
from unittest import mock

import numpy as np
from numpy.typing import NDArray

import ricci
from ricci import targets
from ricci.errors import DivisionError, LimitError, RangeError
from ricci.ir.dtypes import TENSOR_TYPES
from ricci.targets.device import Entry, Launcher
from tests.support.cuda_stand_in.alignment import true_alignment
from tests.support.parameters import choosing, random_mix
from tests.support.programs import LARGEST_INPUT, Program, Tensor, random_program
from tests.support.toolchains import STAND_IN_ON_HOST, has_float64

Array = NDArray[Any]
_LAYOUTS = ("dense",) * 5 + ("transposed", "stepped", "reversed", "offset", "broadcast")
# Random parameters can unroll a kernel until it takes minutes to compile, or start millions of idle threads.
_LONGEST_SOURCE, _MOST_EMULATED_THREADS = 80_000, 150_000
_MOST_SIMULATED_THREADS = 10_000
_MOST_DIFFERENTIATED_POINTS = 20_000


class _TooCostly(Exception):
    pass


def _extent(dim: str, sizes: dict[str, int]) -> int:
    return max(0, sum(sizes[axis] - 1 for axis in dim) + 1)


def input_values(tensor: Tensor, sizes: dict[str, int], non_finite: bool, rng: np.random.Generator) -> Array:
    shape = [_extent(dim, sizes) for dim in tensor.dims]
    if tensor.points_into:
        low, stop = -2 * tensor.strays, max(1, sizes[tensor.points_into]) + 2 * tensor.strays
    else:
        low, stop = 0 if tensor.dtype in ("uint8", "bool") else -LARGEST_INPUT, LARGEST_INPUT + 1
    values = np.array(rng.integers(low, stop, shape), np.float64)
    if tensor.zero_faults:
        values = np.array(np.abs(values) + 1 if tensor.points_into else np.where(values, values, 2))
    if non_finite and tensor.kind == "float" and values.size:
        for special in rng.choice([np.nan, np.inf, -np.inf, -np.inf], rng.integers(4)):
            values.flat[rng.integers(values.size)] = special
    return values.astype(TENSOR_TYPES[tensor.dtype].numpy)


def _laid_out(values: Array, layout: str) -> Array:
    if not values.ndim or not values.size or layout == "dense":
        return values.copy()
    if layout == "broadcast":
        return np.broadcast_to(values[:1].copy(), values.shape)
    if layout == "transposed":
        return values.T.copy().T
    if layout == "reversed":
        return np.flip(np.flip(values).copy())
    if layout == "stepped":
        return np.repeat(values, 2, -1)[..., ::2]
    return np.concatenate([values.ravel()[:1], values.ravel()])[1:].reshape(values.shape)


def declarations(program: Program, inputs: list[Tensor], variable: Set[str], rng: Random) -> list[str]:
    hints = {
        axis: rng.choice(["", f":{max(1, program.sizes[axis])}", ":8", ":4096"]) for axis in sorted(variable)
    }

    def size(dim: str) -> str:
        dim = program.twins[0] if dim in program.twins else dim
        return str(_extent(dim, program.sizes)) if variable.isdisjoint(dim) else dim + hints.get(dim, "")

    return [f"{t.name}={t.dtype}[{', '.join(map(size, t.dims))}]" for t in inputs]


def outcome(op: Any, arguments: dict[str, Array]) -> list[Array] | ricci.Error:
    try:
        results = op(**arguments)
    except ricci.Error as error:
        return error
    return [*(results if isinstance(results, tuple) else [results]), *arguments.values()]


def _is_simulated(target: str) -> bool:
    return target == "opencl" and "Oclgrind" in targets.find_device(target).description


@contextmanager
def _affordable(target: str) -> Iterator[None]:
    device = targets.find_device(target)
    load, launcher = device.load, device.launcher
    most_threads = _MOST_EMULATED_THREADS if target == STAND_IN_ON_HOST else inf
    most_threads = _MOST_SIMULATED_THREADS if _is_simulated(target) else most_threads

    def short_load(entry: Entry) -> Any:
        if len(entry.source) > _LONGEST_SOURCE:
            raise _TooCostly
        return load(entry)

    def small_launcher(entry: Entry, blocks: int) -> Launcher:
        if blocks * entry.threads > most_threads:
            raise _TooCostly
        return launcher(entry, blocks)

    with mock.patch.multiple(device, load=short_load, launcher=small_launcher):
        yield


@dataclass(frozen=True)
class Trial:
    seed: int
    program: Program
    calls: tuple[dict[str, int], ...]  # the sizes of each
    variable: frozenset[str] | None  # the axes that are declared variable, if the inputs are declared
    layouts: dict[str, str]
    is_mixed: bool  # whether the schedules' parameters are random
    has_gradient: bool

    @property
    def inputs(self) -> list[Tensor]:
        return [t for t in self.program.inputs if re.search(rf"\b{t.name}\b", self.program.text)]

    @property
    def declared(self) -> list[str] | None:
        if self.variable is None:
            return None
        return declarations(
            replace(self.program, sizes=self.calls[0]), self.inputs, self.variable, Random(self.seed)
        )

    def __str__(self) -> str:
        types = {t.name: (t.dtype, self.layouts[t.name]) for t in self.inputs}
        facts = {
            "outputs": self.program.outputs,
            "sizes": self.calls,
            "declared": self.declared,
            "inputs": types,
        }
        facts |= {"random parameters": self.is_mixed, "gradient": self.has_gradient}
        return "\n".join([self.program.text, *(f"{name}: {value}" for name, value in facts.items())])


def random_trial(seed: int, kind: str) -> Trial:
    rng = Random(f"{kind} {seed}")
    program = random_program(rng, kind)
    variable = {axis for axis in program.sizes if rng.random() < 0.5} if rng.random() < 0.4 else set()
    if not variable.isdisjoint(program.twins):
        variable.update(program.twins)
    layouts = {t.name: rng.choice(_LAYOUTS[:-1] if t.written else _LAYOUTS) for t in program.inputs}
    calls = [program.sizes]
    for _ in range(2 * bool(variable)):
        changes = {
            a: rng.choice([0, 1, program.sizes[a] // 2, program.sizes[a] + 3]) for a in sorted(variable)
        }
        sizes = program.sizes | changes
        calls.append(sizes | {later: sizes[first] for first, later in pairwise(program.twins)})
    declared = frozenset(variable) if rng.random() < 0.6 else None
    is_mixed, is_small = rng.random() < 0.6, prod(program.sizes.values()) <= _MOST_DIFFERENTIATED_POINTS
    has_gradient = rng.random() < 0.3 and is_small and not (program.non_finite or program.faulty)
    return Trial(seed, program, tuple(calls), declared, layouts, is_mixed, has_gradient)


def check_random_program(seed: int, kind: str, target: str) -> bool:
    trial = random_trial(seed, kind)
    try:
        return check_trial(trial, target)
    except Exception as error:
        error.add_note(str(trial))
        raise


def check_trial(trial: Trial, target: str) -> bool:
    """Whether any results were compared: both may refuse a program, such as a max over nothing."""
    try:
        return _check(trial, target)
    except _TooCostly:
        return trial.is_mixed and check_trial(replace(trial, is_mixed=False), target)


def _check(trial: Trial, target: str) -> bool:
    program, rng, compared = trial.program, Random(trial.seed), False
    try:
        ops = [
            ricci.op(program.text, trial.declared, outputs=program.outputs, target=name)
            for name in (target, "reference")
        ]
    except ricci.Error:
        if 0 not in trial.calls[0].values():
            raise
        return False
    with (
        _affordable(target) if trial.is_mixed or _is_simulated(target) else nullcontext(),
        choosing(random_mix(rng)) if trial.is_mixed else nullcontext(),
        true_alignment() if target == STAND_IN_ON_HOST else nullcontext(),
    ):
        for sizes in trial.calls:
            values = np.random.default_rng(trial.seed)
            arrays = {t.name: input_values(t, sizes, program.non_finite, values) for t in trial.inputs}
            risky = [t for t in trial.inputs if t.zero_faults and not t.stays_valid and arrays[t.name].size]
            if program.faulty and risky:
                spoiled = arrays[rng.choice(risky).name]
                spoiled.flat[rng.choice([0, -1, rng.randrange(spoiled.size)])] = 0
            got, expected = _outcomes(trial, ops, arrays)
            if _is_refusal(got, trial, target) or _needs_no_fault(program, sizes, got, expected):
                continue
            if compare(program, [*program.outputs, *arrays], got, expected, 0 in sizes.values()):
                compared = True
                if trial.has_gradient and sizes is trial.calls[0]:
                    _compare_gradients(trial, target, ops, arrays, expected[: len(program.outputs)])
    return compared


def _outcomes(trial: Trial, ops: list[Any], arrays: dict[str, Array]) -> list[list[Array] | ricci.Error]:
    return [
        outcome(op, {n: _laid_out(a, trial.layouts.get(n, "dense")) for n, a in arrays.items()}) for op in ops
    ]


def _needs_no_fault(program: Program, sizes: dict[str, int], got: Any, expected: Any) -> bool:
    """The place of the best of one term does not depend on that term."""
    has_one_term = "arg" in program.text and 1 in sizes.values()
    return program.faulty and has_one_term and isinstance(expected, ricci.Error) and isinstance(got, list)


def _is_refusal(got: Any, trial: Trial, target: str) -> bool:
    """Whether the device lacks what the kernels need."""
    if not isinstance(got, LimitError):
        return False
    lacks_width = not has_float64(target) and re.search("needs float64|needs 64-bit atomics", str(got))
    return bool(
        lacks_width or "Divide the op" in str(got) or (trial.is_mixed and "shared memory" in str(got))
    )


def _compare_gradients(
    trial: Trial, target: str, ops: list[Any], arrays: dict[str, Array], results: list[Array]
) -> None:
    """The interpreter's are checked against differences elsewhere. Narrow ones may be rounded on the way."""
    wrt = [t.name for t in trial.inputs if t.kind == "float" and "float8" not in t.dtype]
    if not wrt or not all(np.isfinite(result.astype(np.float64)).all() for result in results):
        return
    backward, rng = [op.grad(wrt) for op in ops], np.random.default_rng(trial.seed)
    names = list(backward[0]._script.parameters)[len(arrays) :]
    weights = {
        n: np.array(rng.integers(0, 3, result.shape)).astype(result.dtype)
        for n, result in zip(names, results)
    }
    got, expected = _outcomes(trial, backward, arrays | weights)
    if _is_refusal(got, trial, target):
        return
    for found in (expected, got):
        if isinstance(found, ricci.Error):
            raise found
    is_narrow = "float16" in trial.program.text or any("float16" in t.dtype for t in trial.inputs)
    for name, actual, wanted in zip(wrt, got, expected):
        assert (actual.dtype, actual.shape) == (wanted.dtype, wanted.shape), name
        actual, wanted = actual.astype(np.float64), wanted.astype(np.float64)
        allowed = (2e-2 if is_narrow else 2e-4) * np.abs(wanted[np.isfinite(wanted)]).max(initial=1)
        np.testing.assert_allclose(actual, wanted, rtol=0, atol=allowed, err_msg=f"the gradient of {name}")


def compare(program: Program, names: list[str], got: Any, expected: Any, has_empty_axis: bool) -> bool:
    if isinstance(expected, ricci.Error):
        if has_empty_axis:
            return False
        if not (program.faulty and isinstance(expected, RangeError | DivisionError)):
            raise expected
        assert isinstance(got, RangeError | DivisionError), expected
        return True
    if isinstance(got, ricci.Error):
        raise got
    for name, actual, wanted in zip(names, got, expected, strict=True):
        assert (actual.dtype, actual.shape) == (wanted.dtype, wanted.shape), name
        if wanted.dtype.kind not in "biu":
            actual, wanted = actual.astype(np.float64), wanted.astype(np.float64)
        if name in program.inexact:
            np.testing.assert_allclose(actual, wanted, rtol=1e-4, atol=1e-5, err_msg=name)
        else:
            np.testing.assert_array_equal(actual, wanted, err_msg=name)
    return True
