"""Checks and times Ricci's operators beside eager PyTorch and torch.compile, in one run."""

import argparse
import json
import os
import platform
import re
import sys
import tempfile
from pathlib import Path

from benchmarks.publish import Run, publish, speedup, tables


def _machine(device: str) -> str:
    import torch

    if device == "cuda":
        return f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}"
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    vectors, threads = torch.backends.cpu.get_cpu_capability(), torch.get_num_threads()
    name = model[1] if model else platform.machine()
    return f"{name} ({vectors}), {threads} threads, PyTorch {torch.__version__}"


def _run(options: argparse.Namespace, caches: str) -> Run:
    for variable in ("RICCI_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "CUDA_CACHE_PATH"):
        os.environ[variable] = os.path.join(caches, variable)
    import torch

    from benchmarks import measure
    from benchmarks.operators import operators

    device = options.device or ("cuda" if torch.cuda.is_available() else "cpu")
    size = "tiny" if options.tiny else device
    if unknown := set(options.operators) - {word for o in operators(size) for word in (o.name, o.family)}:
        sys.exit(f"no such operator or family: {', '.join(sorted(unknown))}")
    measure.start_up(device, options.peers)
    run: Run = {"device": device, "machine": _machine(device), "seed": options.seed}
    for key, seed in [("operators", None)] + [("drawn", options.seed)] * (options.seed is not None):
        run[key] = []
        for operator in operators(size, seed):
            if not options.operators or {operator.name, operator.family} & set(options.operators):
                # With no records from before, so that the untuned time is untuned.
                os.environ["RICCI_HOME"] = os.path.join(caches, key, operator.name)
                run[key].append(row := measure.measure(operator, device, options.peers, options.tune))
                progress = f"{speedup(row):6.2f}x, error {row['error']:.2f} of the allowed"
                progress += f", tuned in {row['tuning']:.1f} s" if options.tune else ""
                print(f"{operator.name:18}{progress}", file=sys.stderr)
    return run | {"call": measure.call_costs(device), "bandwidth": measure.bandwidths(device)}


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
    if wrong := [row["name"] for row in run["operators"] + run.get("drawn", []) if row["error"] > 1]:
        sys.exit(f"wrong results: {', '.join(wrong)}")
    if options.publish is not None:
        publish(run, options.publish)


main()
