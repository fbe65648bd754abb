"""Runs OpInfo's entries through the backend, and exits with 1 if any is wrong."""

import argparse
import fnmatch
import multiprocessing
import queue
import random
import sys
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool

import torch

from tests.conformance.report import details, report
from tests.conformance.samples import Settings, entries
from tests.conformance.verdicts import WRONG, Verdict, judge


def parse():
    parser = argparse.ArgumentParser(prog="python -m tests.conformance", description=__doc__)
    add = parser.add_argument
    add(
        "entries", nargs="*", default=["*"], help="names or patterns, such as 'nn.functional.*'; default: all"
    )
    add("--device", choices=["cpu", "cuda"], default="cpu")
    add("--dtypes", nargs="+", default=["float32", "int64", "bool", "bfloat16"], metavar="DTYPE")
    add("--share", type=float, default=0.25, help="of the entries, for each type after the first (0.25)")
    add("--samples", type=int, help="the most for an entry in one type, chosen by the seed; default: all")
    add("--seed", type=int, default=0)
    add("--processes", type=int, default=1)
    add("--dynamic", action="store_true", help="compile with symbolic sizes")
    add("--extremes", action="store_true", help="take OpInfo's reference inputs: NaN, inf, odd strides")
    options = parser.parse_args()
    for pattern in options.entries:
        if not fnmatch.filter(entries(), pattern):
            parser.error(f"no entry matches {pattern!r}")
    for dtype in options.dtypes:
        if not isinstance(getattr(torch, dtype, None), torch.dtype):
            parser.error(f"{dtype!r} is not one of PyTorch's types")
    if options.device == "cuda" and not torch.cuda.is_available():
        parser.error("PyTorch finds no CUDA device")
    return options


def jobs_of(options):
    names = [name for name in entries() if any(fnmatch.fnmatchcase(name, p) for p in options.entries)]
    first, *others = options.dtypes
    chance = random.Random(options.seed).random
    return [(name, first) for name in names] + [
        (name, dtype) for dtype in others for name in names if chance() < options.share
    ]


def new_worker():
    context = multiprocessing.get_context("spawn")
    return ProcessPoolExecutor(1, context, initializer=torch.set_num_threads, initargs=(1,))


def main():
    options, started = parse(), time.monotonic()
    settings = Settings(options.device, options.samples, options.seed, options.dynamic, options.extremes)
    # Each has its own pool, so that a kernel that kills its process is blamed on the right entry.
    workers = queue.SimpleQueue()
    for _ in range(options.processes):
        workers.put(new_worker())

    def run(job):
        worker, start = workers.get(), time.monotonic()
        try:
            verdict = worker.submit(judge, *job, settings).result()
        except BrokenProcessPool:
            verdict = Verdict(*job, faults=["the process died"])
        except Exception as error:  # as after a fault on a GPU, which fails every later call
            verdict = Verdict(*job, faults=[f"{type(error).__name__}: {error}"])
        if verdict.status == WRONG and (not verdict.samples or options.device == "cuda"):
            worker.shutdown()
            worker = new_worker()
        workers.put(worker)
        seconds = time.monotonic() - start
        print(*job, f"{seconds:.1f} s:", verdict.status, details(verdict), file=sys.stderr, flush=True)
        return verdict

    with ThreadPoolExecutor(options.processes) as threads:
        verdicts = list(threads.map(run, jobs_of(options)))
    print(report(verdicts), f"{time.monotonic() - started:.0f} s", sep="\n")
    return any(verdict.status == WRONG for verdict in verdicts)


if __name__ == "__main__":
    sys.exit(main())
