"""Checks and times Ricci's operators beside eager PyTorch and torch.compile, in one run."""

import argparse
import json
import os
import sys
import tempfile
import traceback
from pathlib import Path

from benchmarks import keep_caches_in
from benchmarks.publish import Row, Run, publish, speedup, tables


def _progress(row: Row) -> Row:
    progress = f"{speedup(row):6.2f}x, error {row['error']:.2f} of the allowed"
    progress += f", tuned in {row['tuning']:.1f} s" if row["tuning"] else ""
    print(f"{row['name']:18}{progress}", file=sys.stderr)
    return row


def _run(options: argparse.Namespace, caches: str) -> Run:
    keep_caches_in(caches)
    import torch

    from benchmarks import measure
    from benchmarks.extra import extras
    from benchmarks.operators import Operator, operators

    device = options.device or ("cuda" if torch.cuda.is_available() else "cpu")
    size, wanted = "tiny" if options.tiny else device, set(options.operators)
    if unknown := wanted - {word for o in operators(size) + extras(size) for word in (o.name, o.family)}:
        sys.exit(f"no such operator or family at {size} size: {', '.join(sorted(unknown))}")

    def is_wanted(operator: Operator) -> bool:
        return not wanted or not wanted.isdisjoint({operator.name, operator.family})

    def forget_tuning(*key: str) -> None:
        """So that the untuned time is untuned."""
        os.environ["RICCI_HOME"] = os.path.join(caches, *key)

    run: Run = {"device": device, "machine": measure.machine(device), "seed": options.seed}
    run |= {"operators": [], "extra": [], "failed": []}
    if any(map(is_wanted, operators(size))):
        measure.start_up(device, options.peers)
        for key, seed in [("operators", None)] + [("drawn", options.seed)] * (options.seed is not None):
            run[key] = []
            for operator in filter(is_wanted, operators(size, seed)):
                forget_tuning(key, operator.name)
                run[key].append(_progress(measure.measure(operator, device, options.peers, options.tune)))
        run |= {"call": measure.call_costs(device), "bandwidth": measure.bandwidths(device)}
    for extra in filter(is_wanted, extras(size)):
        forget_tuning("extra", extra.name)
        try:
            run["extra"].append(_progress(measure.measure_extra(extra, device, options.tune)))
        except Exception:  # these need much memory and recent hardware; the other results are still good
            traceback.print_exc()
            run["failed"].append(extra.name)
    return run


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("operators", nargs="*", help="operators or families; all by default")
    parser.add_argument("--device", choices=["cpu", "cuda"], help="default: cuda if there is one")
    peers = ["eager", "compile", "max-autotune"]
    parser.add_argument("--peers", nargs="+", choices=peers, default=peers[:2])
    parser.add_argument("--tune", type=int, default=0, metavar="TRIALS", help="also time the tuned op")
    parser.add_argument("--seed", type=int, help="also run each operator at sizes drawn from this seed")
    parser.add_argument("--tiny", action="store_true", help="tiny sizes, to try the benchmark itself")
    parser.add_argument("--save", type=Path, metavar="FILE", help="write the results as JSON")
    parser.add_argument("--load", type=Path, metavar="FILE", help="use saved results, and measure nothing")
    parser.add_argument("--publish", nargs="?", const="", metavar="SECTION", help="rewrite its part of docs/")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as caches:
        run = json.loads(options.load.read_text()) if options.load else _run(options, caches)
    print(tables(run))
    if options.save:
        options.save.write_text(json.dumps(run, indent=1))
    rows = [row for key in ("operators", "drawn", "extra") for row in run.get(key, [])]
    if wrong := [row["name"] for row in rows if row["error"] > 1]:
        sys.exit(f"wrong results: {', '.join(wrong)}")
    if run.get("failed"):
        sys.exit(f"could not run: {', '.join(run['failed'])}")
    if options.publish is not None:
        publish(run, options.publish)


main()
