"""Measures how compile time grows with a program's length, for several shapes of program."""

import argparse
import multiprocessing
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor

import ricci

INPUTS = ["t0=float32[64, 128]", "w=float32[128, 128]", "i=int32[64]", "v0=float32[n:4096]"]


def _layer(k: int) -> str:
    return [
        f"t{k}[N, C] +=! t{k - 1}[N, K] * w[K, C]",
        f"t{k}[N] +=! t{k - 1}[N, C] ** 2",
        f"t{k}[N, C] = t{k - 2}[N, C] * rsqrt(t{k - 1}[N] + {k})",
        f"t{k}[N, C] = tanh(t{k - 1}[N, C]) + t{max(k - 4, 0)}[N, C]",
    ][(k - 1) % 4]


def _sequence(k: int) -> str:
    if k % 2:
        return f"t{k}[N, C] +=! t{k - 1}[N, C] / {k} scan C"
    return f"t{k}[N, C] = tanh(t{k}[N - 1, C].outside(0.0) + t{k - 1}[N, C] * {k})"


# From a statement's number and the count of statements, to its text. The numbers in it keep kernels distinct.
SHAPES: dict[str, Callable[[int, int], str]] = {
    "maps, each reading the last twice": lambda k, n: (
        f"t{k}[N, C] = t{k - 1}[N, C] * {k} + sin(t{k - 1}[N, C])"
    ),
    "stencils, each reading the last at two places": lambda k, n: (
        f"t{k}[N, C] = t{k - 1}[N, C - 1].outside(0.0) + {k} * t{k - 1}[N, C + 1].outside(0.0) where C in 128"
    ),
    "stencils that shrink a variable size": lambda k, n: (
        f"v{k}[N] = v{k - 1}[N] + {k} * v{k - 1}[N + 1] where N in v{k - 1}.size(0) - 1"
    ),
    "reductions and maps in turn": lambda k, n: (
        f"t{k}[N] +=! t{k - 1}[N, C] / {k}" if k % 2 else f"t{k}[N, C] = t{k - 2}[N, C] - t{k - 1}[N]"
    ),
    "layers of a product and a norm": lambda k, n: _layer(k),
    "scans and recurrences": lambda k, n: _sequence(k),
    "gathers": lambda k, n: f"t{k}[N, C] = t{k - 1}[i[N], C] + t{k - 1}[N, C] * {k}",
    "writes into one tensor": lambda k, n: f"t0[{k % 64}, C] +=. w[{k % 128}, C] * {k}",
    "maps, all alive until the end": lambda k, n: (
        f"t{k}[N, C] = sin(t{k - 1}[N, C] * {k})"
        if 2 * k <= n
        else f"t{k}[N, C] = t{k - 1}[N, C] * t{n - k}[N, C]"
    ),
    "independent sums, all outputs": lambda k, n: f"y{k}[N] +=! t0[N, C] ** 2 * w[{k % 128}, C] + {k}",
}


def op_of(shape: str, statements: int, target: str) -> ricci.Op:
    lines = [SHAPES[shape](k, statements) for k in range(1, statements + 1)]
    outputs = [line.partition("[")[0] for line in lines if line.startswith("y")]
    return ricci.op("\n".join(lines), INPUTS, outputs=outputs or None, target=target)


def measure(shape: str, statements: int, target: str) -> tuple[float, int]:
    """CPU seconds from the text to the kernels' source, and the length of that source."""
    op_of(shape, 4, target).source()  # for the imports
    start = time.process_time()
    source = op_of(shape, statements, target).source()
    return time.process_time() - start, len(source)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="*", help="words that choose some, such as `maps`")
    parser.add_argument("--target", default="cpu", help="it needs no device: try cuda:sm_90a")
    parser.add_argument("--statements", type=int, nargs=2, default=(100, 1000), metavar=("FEW", "MANY"))
    options = parser.parse_args(arguments)
    few, many = options.statements
    print(
        f"| Program | {few:,} statements | {many:,} | Time grows | Source grows |\n|---|---:|---:|---:|---:|"
    )
    # A process for each, since the compiler remembers what it has made.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        for shape in SHAPES:
            if not options.shapes or any(word in shape for word in options.shapes):
                short, long = (pool.submit(measure, shape, n, options.target).result() for n in (few, many))
                times = f"{short[0]:.2f} s | {long[0]:.1f} s | {long[0] / short[0]:.1f}x"
                print(f"| {shape} | {times} | {long[1] / short[1]:.1f}x |", flush=True)


if __name__ == "__main__":
    main()
