"""Packages: their speed beside the same kernels run from Python, their size, and how soon a process starts.

python -m benchmarks.packages [NAME ...] --device cuda --parts speed size start
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F

import ricci
from benchmarks.measure import machine, median_times
from benchmarks.operators import Operator, operators
from examples import mnist, resnet
from ricci.aot.architectures import targets_named
from ricci.aot.loading.fitting import machine as this_machine
from ricci.cli.inspect import report_on
from ricci.targets import find_target
from ricci.targets.cpu.compiler import find_compiler

PARTS = ("speed", "size", "start")
MODELS = {"mlp_step": mnist.perceptron, "resnet_step": resnet.resnet, "resnet": resnet.resnet}
_ROUNDS = {"cpu": 49, "cuda": 7}  # to tell a few percent apart on a shared CPU
_ROWS, _COLUMNS = 512, 4096
_SOFTMAX = "m[N] >=! x[N, C]; s[N] +=! exp(x[N, C] - m[N]); y[N, C] = exp(x[N, C] - m[N]) / s[N]"
# Each loads a package, makes one call, and has the result on the host.
_FROM_NUMPY = "import sys, numpy, ricci; ricci.load(sys.argv[1])(numpy.ones({shape}, 'f'))"
_FROM_TORCH = "import sys, torch, {module}; {load}(sys.argv[1])(torch.ones({shape}, device='{device}')).cpu()"
_FROM_C = """
#include <stdlib.h>
#include "ricci_softmax.h"
int main(void) {
  ricci_instance* instance;
  ricci_tensor x = {0, RICCI_FLOAT32, 2, {ROWS, COLUMNS}}, y = x;
  size_t bytes = sizeof(float) * ROWS * COLUMNS;
  void* host = calloc(1, bytes);
  return ricci_softmax_create(RICCI_INTERFACE_VERSION, 0, &instance, 0)
      || ricci_softmax_allocate(instance, bytes, &x.data, 0)
      || ricci_softmax_allocate(instance, bytes, &y.data, 0)
      || ricci_softmax_upload(instance, x.data, host, bytes, 0, 0)
      || ricci_softmax_run(instance, &x, &y, 0, 0)
      || ricci_softmax_download(instance, host, y.data, bytes, 0, 0);
}
"""


def _packaged(thing: Any, folder: Path, device: str, examples: Any = None) -> Any:
    targets = [find_target(device).name]
    return ricci.load(ricci.package(thing, folder / "m.ricci", targets=targets, example_inputs=examples))


def _speed(name: str, python: Callable[..., Any], package: Any, inputs: Any, device: str) -> dict[str, Any]:
    torch.testing.assert_close(package(*inputs), python(*inputs))
    calls = {"python": partial(python, *inputs), "package": partial(package, *inputs)}
    times = median_times(calls, device, rounds=_ROUNDS[device])
    microseconds = {f"{side}, us": round(seconds * 1e6, 1) for side, seconds in times.items()}
    return {"name": name, **microseconds, "speed": round(times["python"] / times["package"], 3)}


def speeds(chosen: list[Operator], models: list[str], device: str, folder: Path) -> Iterator[dict[str, Any]]:
    for operator in chosen:
        op = ricci.op(operator.ir, operator.specs())
        yield _speed(operator.name, op, _packaged(op, folder, device), operator.draw(device), device)
    batch = torch.randn(128, 1, 28, 28, device=device), torch.randint(10, (128,), device=device)
    for name in models:
        model, generated = MODELS[name](28 * 28, 10).to(device), {"vendor": False}
        if name.endswith("step"):
            optimizer = torch.optim.SGD(model.parameters(), 1e-4, momentum=0.9)
            step = ricci.train.compile(model, F.cross_entropy, optimizer, batch, options=generated)
            yield _speed(name, step, _packaged(step, folder, device), batch, device)
        else:
            model.eval().requires_grad_(False)
            compiled = torch.compile(model, backend="ricci", options=generated)
            yield _speed(name, compiled, _packaged(model, folder, device, batch[:1]), batch[:1], device)


def sizes(chosen: list[Operator], device: str, folder: Path) -> Iterator[dict[str, Any]]:
    """Of the file, for each architecture alone."""
    for target in targets_named([device]):
        made = {
            o.name: ricci.package(ricci.op(o.ir, o.specs()), folder / "m.ricci", targets=[target.name])
            .stat()
            .st_size
            for o in chosen
        }
        largest, median = max(made, key=made.__getitem__), round(statistics.median(made.values()))
        yield {"target": target.name, "median bytes": median, "most bytes": made[largest], "of": largest}


def starts(device: str, folder: Path, count: int) -> Iterator[dict[str, Any]]:
    """Whole processes, in turns. Ricci's package holds every generation of the device."""
    shape, theirs = (_ROWS, _COLUMNS), folder / f"softmax_{device}.pt2"
    if not theirs.exists():
        program = torch.export.export(torch.nn.Softmax(1), (torch.ones(shape, device=device),))
        torch._inductor.aoti_compile_and_package(program, package_path=str(theirs))
    op = ricci.op(_SOFTMAX, [f"x=float32[{_ROWS}, {_COLUMNS}]"])
    ours = ricci.package(op, folder / "softmax.ricci", targets=[device])
    python, with_torch = [sys.executable, "-c"], partial(_FROM_TORCH.format, shape=shape, device=device)
    commands = {
        "AOTInductor": [
            *python,
            with_torch(module="torch._inductor", load="torch._inductor.aoti_load_package"),
            theirs,
        ],
        "ricci.load, NumPy": [*python, _FROM_NUMPY.format(shape=shape), ours],
        "ricci.load, torch": [*python, with_torch(module="ricci", load="ricci.load"), ours],
        "C program": [_c_program(ours, folder / "unpacked")],
    }
    times: dict[str, list[float]] = {side: [] for side in commands}
    for _ in range(count):
        for side, command in commands.items():
            start = time.perf_counter()
            subprocess.run(command, check=True)
            times[side].append(time.perf_counter() - start)
            print(f"{side}: {times[side][-1]:.2f} s", file=sys.stderr, flush=True)
    medians = {side: statistics.median(samples) for side, samples in times.items()}
    for side, seconds in medians.items():
        size = (theirs if side == "AOTInductor" else ours).stat().st_size
        sooner = round(medians["AOTInductor"] / seconds, 1)
        yield {"process": side, "seconds": round(seconds, 3), "sooner": sooner, "package bytes": size}


def _c_program(package: Path, folder: Path) -> Path:
    report_on(package, extract=folder)
    (folder / "main.c").write_text(_FROM_C)
    libraries = folder / this_machine()[1]
    flags = f"-DROWS={_ROWS}", f"-DCOLUMNS={_COLUMNS}", f"-L{libraries}", f"-Wl,-rpath,{libraries}"
    subprocess.run(
        [*find_compiler().command, "main.c", *flags, "-lricci_softmax", "-o", "main"], cwd=folder, check=True
    )
    return folder / "main"


def main(arguments: list[str] | None = None) -> dict[str, Any]:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", help=f"operators, or {', '.join(MODELS)}; default: all")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu", help="sizes need no GPU")
    parser.add_argument(
        "--size", choices=["cpu", "cuda", "tiny"], help="of the operators; default: the device's"
    )
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--folder", type=Path, help="keeps AOTInductor's package for the next run")
    parser.add_argument("--starts", type=int, default=5, help="of each process")
    parser.add_argument("--json", type=Path)
    options = parser.parse_args(arguments)
    every = operators(options.size or options.device)
    if unknown := set(options.names) - {*MODELS, *(operator.name for operator in every)}:
        parser.error(f"there is no {', '.join(unknown)}")
    chosen = [operator for operator in every if operator.name in (options.names or [operator.name])]
    models = [name for name in MODELS if name in (options.names or MODELS)]
    report: dict[str, Any] = {"machine": machine("cpu" if options.parts == ["size"] else options.device)}
    print(report["machine"])
    with tempfile.TemporaryDirectory() as scratch:
        (folder := (options.folder or Path(scratch)).resolve()).mkdir(exist_ok=True)
        parts = {
            "speed": speeds(chosen, models, options.device, folder),
            "size": sizes(chosen, options.device, folder) if chosen else [],
            "start": starts(options.device, folder, options.starts),
        }
        for part in options.parts:
            report[part] = []
            for row in parts[part]:
                if not report[part]:
                    print("", f"| {' | '.join(row)} |", "|---" * len(row) + "|", sep="\n")
                print(f"| {' | '.join(map(str, row.values()))} |", flush=True)
                report[part].append(row)
    if report.get("speed"):
        mean = statistics.geometric_mean(row["speed"] for row in report["speed"])
        print(f"\ngeometric mean of the speeds: {mean:.3f}")
    if options.json:
        options.json.write_text(json.dumps(report, indent=1))
    return report


if __name__ == "__main__":
    main()
