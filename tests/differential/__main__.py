"""Runs seeded random programs on a target and on the interpreter, and shrinks each that fails."""

import argparse
import os
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from math import prod

from tests.differential.shrinking import shrunk
from tests.differential.watchers import run_watched
from tests.differential.workers import AGREED, REFUSED, Worker
from tests.support.differential import random_trial
from tests.support.programs import KINDS


def main(arguments):
    parser = argparse.ArgumentParser(prog="python -m tests.differential", description=__doc__)
    parser.add_argument("--target", default="cpu", help="or a stand-in, such as cuda_stand_in:host")
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--first", type=int, default=0, help="seed; it also picks the kind of program")
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=KINDS)
    parser.add_argument("--points", type=float, default=float("inf"), help="larger programs are left out")
    parser.add_argument("--processes", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=float("inf"), help="after which it starts no more")
    parser.add_argument(
        "--watch", action="store_true", help="under AddressSanitizer, Oclgrind or compute-sanitizer"
    )
    options, worker, started = parser.parse_args(arguments), Worker(), time.monotonic()
    if options.watch:
        return run_watched(options.target, [argument for argument in arguments if argument != "--watch"])

    def run(seed):
        if time.monotonic() - started > options.seconds:
            return None
        trial = random_trial(seed, kind := options.kinds[seed % len(options.kinds)])
        if max(prod(sizes.values()) for sizes in trial.calls) > options.points:
            return None
        verdict, _ = worker.verdict_on(trial, options.target)
        if verdict not in (AGREED, REFUSED):
            print(f"seed {seed} ({kind}): {verdict}; shrinking", flush=True)
            trial = shrunk(trial, lambda smaller: worker.verdict_on(smaller, options.target)[0] == verdict)
            details = worker.verdict_on(trial, options.target)[1]
            print(f"seed {seed} ({kind}): {verdict}\n{trial}\n{details}\n", flush=True)
        return verdict

    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(options.processes) as threads:
        os.environ.update(
            RICCI_CACHE_DIR=folder, RICCI_HOME=folder, POCL_CACHE_DIR=folder, OMP_WAIT_POLICY="passive"
        )
        counts = Counter()
        for verdict in filter(None, threads.map(run, range(options.first, options.first + options.count))):
            counts[verdict] += 1
            if counts.total() % 100 == 0:  # a run that is cut short still tells how far it came
                print(f"{counts.total():,} so far:", dict(counts), file=sys.stderr, flush=True)
    print(f"{counts.total():,} programs on {options.target}, from seed {options.first}:", dict(counts))
    return int(bool(counts.keys() - {AGREED, REFUSED}))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
