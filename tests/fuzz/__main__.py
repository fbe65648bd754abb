"""Fuzzes Ricci's own parsers: each input must give a result or a `ricci.Error`."""

import argparse
import sys

from tests.fuzz.parsers import PARSERS
from tests.fuzz.running import run

_SLOW_SECONDS = 1


def main() -> int:
    parser = argparse.ArgumentParser("python -m tests.fuzz", description=__doc__)
    parser.add_argument("parsers", nargs="*", help=f"of {', '.join(PARSERS)}; the default is all")
    parser.add_argument("--count", type=int, default=10_000, help="of inputs for each")
    parser.add_argument("--seed", type=int, default=0)
    options, faults = parser.parse_args(), 0
    if unknown := set(options.parsers) - set(PARSERS):
        parser.error(f"there is no parser {min(unknown)}")
    for name in options.parsers or PARSERS:
        outcome = run(name, options.count, options.seed)
        (seconds, slowest), faults = outcome.slowest, faults + len(outcome.faults)
        counts = f"{outcome.accepted:,} accepted, {outcome.refused:,} refused, {len(outcome.faults)} faults"
        print(f"{name}: {counts}; the slowest took {seconds:.2f} s", flush=True)
        if seconds > _SLOW_SECONDS:
            print(f"  slow: {slowest!a}")
        for place, (given, error) in outcome.faults.items():
            print(f"  {place}\n    {error}\n    {given!a}")
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main())
