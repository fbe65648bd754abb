"""The parts of a trial that run in worker processes: compiling a candidate, checking it, and timing it."""

import time
from collections import defaultdict
from collections.abc import Mapping, Sequence

from ricci import targets
from ricci.compilation.executable import Executable
from ricci.compilation.pipeline import Plan, compile_program
from ricci.ir.tensor import Program
from ricci.runtime.measuring.workbench import Workbench
from ricci.runtime.problem import Problem
from ricci.runtime.runner import Bound
from ricci.targets.device import Target

Samples = list[dict[int, float]]  # for each turn, the seconds at each site

_FEWEST_TURNS, _MOST_TURNS = 3, 40
_WINNING_TURNS = 0.75  # the share of turns in which a winner must beat the default, to be more than noise
_HOPELESS = 1.5  # a candidate so much slower than the best is not timed again


class _State:
    bench: Workbench
    loaded: dict[int, Bound]


def build(program: Program, target: Target, plan: Plan) -> Executable:
    executable = compile_program(program, target, plan)
    for launch in executable.launches if target.precompile else ():
        target.precompile(launch.entry.source)  # type: ignore[misc]
    return executable


def open_bench(
    name: str, ordinal: int, target: Target, problem: Problem, threads: int, default: Plan | None
) -> float:
    """The default's results become the expected ones. Returns the seconds that it takes.

    The target is the caller's, which may be planned for other threads than a new process has.
    """
    device = targets.find_device(name, ordinal)
    _State.bench = bench = Workbench(device, problem, threads).__enter__()
    _State.loaded = {0: bench.load(compile_program(problem.program, target, default))}
    bench.expect(_State.loaded[0])
    bench.agrees(_State.loaded[0])  # compiles the comparison while the first candidates are being built
    return sum(bench.seconds(_State.loaded[0], budget=0))


def check(number: int, executable: Executable) -> bool:
    _State.loaded[number] = _State.bench.load(executable)
    return _State.bench.agrees(_State.loaded[number])


def race(numbers: Sequence[int], seconds: float) -> dict[int, Samples]:
    """They take turns with the default, number 0, so that a drift in the machine's speed meets all alike."""
    samples: dict[int, Samples] = {number: [] for number in (0, *numbers)}
    running, deadline = list(samples), time.perf_counter() + seconds
    for turn in range(_MOST_TURNS):
        if turn >= _FEWEST_TURNS and time.perf_counter() > deadline:
            break
        for number, spans in zip(running, _State.bench.sample([_State.loaded[n] for n in running])):
            samples[number].append(defaultdict(float))
            for span in spans:
                samples[number][-1][span.launch.provenance.site] += span.seconds
        if turn:
            running = [number for number in running if not number or _has_hope(number, samples)]
    return samples


def wins(turns: Sequence[tuple[float, float]]) -> bool:
    """Each turn has the candidate's time, and the default's."""
    return sum(own < default for own, default in turns) >= _WINNING_TURNS * len(turns)


def _has_hope(number: int, samples: Mapping[int, Samples]) -> bool:
    def fastest(turns: Samples, site: int) -> float:
        return min(turn[site] for turn in turns)

    sites = list(samples[0][0])
    return any(
        fastest(samples[number], s) < _HOPELESS * min(fastest(t, s) for t in samples.values()) for s in sites
    )
