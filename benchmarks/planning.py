"""Measures the memory planner: on a folder of `ricci plan`'s files, and on generated problems."""

import argparse
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from random import Random
from unittest.mock import patch

import ricci
from ricci.cli.buffer_table import BufferTable
from ricci.compilation import linker
from ricci.memory import planning, skyline
from ricci.memory.problem import Block

# From a source of randomness, a buffer's number and the count of buffers, to its first step and its length.
SHAPES: dict[str, Callable[[Random, int, int], tuple[int, int]]] = {
    "short lives": lambda r, i, n: (i, r.randint(1, 20)),
    "heavy tail": lambda r, i, n: (i, min(n, int(r.paretovariate(0.7)))),
    "long lives": lambda r, i, n: (r.randrange(n), r.randint(1, n)),
    "sliding window": lambda r, i, n: (i, n // 10 + 1),
    "nested": lambda r, i, n: (i, 2 * (n - i)),
    "training": lambda r, i, n: (i // 2, n - i + 1) if i % 2 else (i, r.randint(1, 4)),
    "few steps": lambda r, i, n: (r.randrange(16), r.randint(1, 8)),
    "all at once": lambda r, i, n: (0, 1),
    "one at a time": lambda r, i, n: (i, 1),
}


def generate(shape: str, count: int, seed: int = 0) -> list[Block]:
    """Sizes are multiples of 512 bytes, up to 2 MiB, and spread evenly over the powers of two."""
    random = Random(seed)
    lives = [SHAPES[shape](random, number, count) for number in range(count)]
    return [Block(start, start + length, 512 * int(2 ** random.uniform(0, 12))) for start, length in lives]


def of_models() -> dict[str, list[Block]]:
    """For each model at its CPU size, the largest problem that compiling it poses without lending memory."""
    import torch

    from benchmarks.workloads import MODELS, Training, workload

    problems = {}
    for name in MODELS:
        built = workload(name, "cpu", "cpu")
        with (
            patch.object(linker, "_loans", return_value={}),
            patch.object(linker, "cuts", return_value=[]),
            patch.object(skyline, "place", wraps=skyline.place) as place,
            torch.set_grad_enabled(isinstance(built, Training)),
        ):
            ricci.explain(built.function, *built.inputs)
        problems[name] = max((call.args[0] for call in place.call_args_list), key=len)
    return problems


def report(problems: dict[str, list[Block]], modes: dict[str, tuple[float, bool]]) -> None:
    """A Markdown table of each peak over its lower bound, and the wall time."""
    print(f"| Problem | Buffers | {' | '.join(modes)} |\n|---|---:|{'---:|' * len(modes)}")
    ratios: dict[str, list[float]] = {mode: [] for mode in modes}
    for name, blocks in problems.items():
        cells = []
        for mode, (seconds, prove) in modes.items():
            began = time.perf_counter()
            plan = planning.plan(blocks, seconds=seconds, prove=prove)
            ratios[mode].append(plan.peak / plan.lower_bound if plan.peak else 1)
            proof = ", proved" if prove and plan.is_optimal else ""
            cells.append(f"{ratios[mode][-1]:.3f}x in {time.perf_counter() - began:.2f} s{proof}")
        print(f"| {name} | {len(blocks):,} | {' | '.join(cells)} |", flush=True)
    means = [f"{statistics.geometric_mean(found):.3f}x" for found in ratios.values()]
    print(f"| geometric mean | | {' | '.join(means)} |\n")


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, help="of CSV files, such as MiniMalloc's")
    parser.add_argument("--seconds", type=float, default=5, help="for each search; 0 leaves it out")
    parser.add_argument("--exact", type=float, default=0, metavar="SECONDS", help="for the files only")
    parser.add_argument("--buffers", type=int, default=20_000, help="in a generated problem; 0 for none")
    parser.add_argument("--models", action="store_true", help="also the graphs of benchmarks.models")
    options = parser.parse_args(arguments)
    modes = {"Default": (0.0, False)}
    if options.seconds:
        modes[f"`--seconds {options.seconds:g}`"] = options.seconds, False
    if options.folder:
        if not (paths := sorted(options.folder.glob("*.csv"))):
            parser.error(f"{options.folder} has no CSV files")
        exact = {f"`--exact --seconds {options.exact:g}`": (options.exact, True)} if options.exact else {}
        report({path.stem: BufferTable(str(path)).blocks for path in paths}, modes | exact)
    if options.models:
        report(of_models(), modes)
    if options.buffers:
        report({shape: generate(shape, options.buffers) for shape in SHAPES}, modes)


if __name__ == "__main__":
    try:
        main()
    except ricci.Error as error:
        sys.exit(f"error: {error}")
