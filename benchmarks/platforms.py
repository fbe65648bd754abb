"""Checks and times float32 operators on several targets of one device, as shares of the first's speed."""

import argparse
import os
import statistics
import sys
import tempfile
from dataclasses import replace

import torch

import ricci
from benchmarks import measure
from benchmarks.operators import Operator, operators
from ricci import targets
from ricci.compilation.pipeline import compile_program
from ricci.runtime.measuring.workbench import Workbench
from ricci.runtime.problem import Problem

_PRODUCTS = ("maxplus", "gemm_f32")


def _in_float32(operator: Operator) -> Operator:
    inputs = {
        name: replace(i, dtype="float32") if "float" in i.dtype else i for name, i in operator.inputs.items()
    }
    return replace(operator, inputs=inputs)


def kernel_seconds(operator: Operator, target: str, inputs: list[torch.Tensor], trials: int) -> float:
    """By the device's own clock, from a flushed cache."""
    op = ricci.op(operator.ir, operator.specs(), target=target)
    result = (op.tune(trials=trials) if trials else op)(*(x.cpu() for x in inputs))
    if (error := measure.error_share(operator, inputs, result.to(inputs[0].device))) > 1:
        sys.exit(f"{operator.name} is wrong on {target}: {error:.2f} of the allowed error")
    device, problem = targets.find_device(target), Problem.declared(operator.ir, operator.specs())
    with device.entered(), Workbench(device, problem) as bench:
        return sum(bench.seconds(bench.load(compile_program(problem.program, device.target))))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.platforms", description=__doc__)
    parser.add_argument("operators", nargs="*", help="default: the memory family, maxplus and gemm_f32")
    parser.add_argument("--targets", nargs="+", default=["cuda", "opencl", "vulkan"])
    parser.add_argument("--tune", type=int, default=0, metavar="TRIALS")
    parser.add_argument("--tiny", action="store_true", help="tiny sizes, to try the benchmark itself")
    options = parser.parse_args()
    wanted, shares = set(options.operators or ["memory", *_PRODUCTS]), []
    print(f"| Operator | {options.targets[0]}, us | {' | '.join(options.targets[1:])} |")
    print("|---" + "|---:" * len(options.targets) + "|")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as records:
        os.environ["RICCI_HOME"] = records
        for operator in map(_in_float32, operators("tiny" if options.tiny else "cuda")):
            if not wanted.isdisjoint({operator.name, operator.family}):
                inputs = operator.draw("cuda" if torch.cuda.is_available() else "cpu")
                first, *others = (
                    kernel_seconds(operator, name, inputs, options.tune) for name in options.targets
                )
                shares += [[first / other for other in others]] * (operator.family == "memory")
                row = " | ".join(f"{first / other:.0%}" for other in others)
                print(f"| {operator.name} | {first * 1e6:,.0f} | {row} |", flush=True)
    if shares:
        means = (f"{statistics.geometric_mean(column):.0%}" for column in zip(*shares))
        print(f"| memory, geometric mean | | {' | '.join(means)} |")


if __name__ == "__main__":
    main()
