"""Recurrences, paged decoding, sparse products, top-k and histograms: checked, then timed beside a peer.

python -m benchmarks.sequences [NAME ...] --device cuda
"""

import argparse
import sys
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

import ricci
from benchmarks.measure import machine, median_times
from examples import paged_decoding, selective_scan

LINEAR = "h[B, T, D] = a[B, T, D] * h[B, T - 1, D].outside(0.0) + x[B, T, D]"
CSR = "y[R] +=! val[J] * x[col[J]] where J in range(ptr[R], ptr[R + 1])"
VITERBI = "v[T, S] max=! v[T - 1, P].outside(0.0) + move[P, S] + emit[T, S]"
COPY = "a copy"  # of as many bytes as the workload must move


@dataclass(frozen=True)
class Job:
    text: str
    inputs: dict[str, Any]
    expected: Any
    peer: str
    call: Callable[[], Any]
    tolerance: float = 1e-4  # of the largest result


def _copy(bytes_moved: int, device: str) -> Callable[[], Any]:
    source = torch.randn(bytes_moved // 8, device=device)
    return partial(torch.empty_like(source).copy_, source)


def linear(shape: tuple[int, int, int], dtype: torch.dtype, device: str) -> Job:
    a, x = torch.rand(shape, device=device).to(dtype), torch.randn(shape, device=device).to(dtype)
    h = x.double()
    for t in range(1, shape[1]):
        h[:, t] += a[:, t] * h[:, t - 1]
    tolerance = 1e-5 if dtype is torch.float32 else 8e-3
    return Job(LINEAR, {"a": a, "x": x}, h.to(dtype), COPY, _copy(3 * x.nbytes, device), tolerance)


def selective(shape: tuple[int, int, int], device: str) -> Job:
    inputs = {n: torch.from_numpy(x).to(device) for n, x in selective_scan.draw(*shape, states=16).items()}

    def loop(x: Tensor, dt: Tensor, a: Tensor, b: Tensor, c: Tensor) -> Tensor:
        h, y = 0, []
        for t in range(shape[1]):
            h = (dt[:, t, :, None] * a).exp() * h + (dt[:, t] * x[:, t])[..., None] * b[:, t, None]
            y.append((h * c[:, t, None]).sum(2))
        return torch.stack(y, 1)

    return Job(selective_scan.TEXT, inputs, loop(**inputs), "a PyTorch loop", partial(loop, **inputs))


def paged(sequences: int, shortest: int, longest: int, device: str) -> Job:
    """Llama-3-8B's heads, and pages of 16 positions in random order."""
    used = torch.randint(shortest, longest + 1, (sequences,), device=device, dtype=torch.int32)
    pages = -(-longest // 16)
    page = torch.randperm(sequences * pages, device=device, dtype=torch.int32).view(sequences, pages)
    q = torch.randn(sequences, 32, 128, device=device, dtype=torch.bfloat16)
    k, v = torch.randn(2, sequences * pages, 16, 8, 128, device=device, dtype=torch.bfloat16)
    expected = torch.empty_like(q, dtype=torch.float32)
    for i, count in enumerate(used.tolist()):
        keys, values = (x[page[i]].flatten(0, 1)[:count].float() for x in (k, v))
        weights = (torch.einsum("hgd,khd->hgk", q[i].float().view(8, 4, 128), keys) * 128**-0.5).softmax(2)
        expected[i] = torch.einsum("hgk,khd->hgd", weights, values).flatten(0, 1)
    inputs, moved = (
        {"scale": 128**-0.5, "q": q, "k": k, "v": v, "page": page, "used": used},
        2 * int(used.sum()) * k[0, 0].nbytes,
    )
    return Job(
        paged_decoding.text(page_size=16, group=4),
        inputs,
        expected.bfloat16(),
        COPY,
        _copy(moved, device),
        1e-2,
    )


def row_lengths(kind: str, rows: int) -> np.ndarray:
    rng = np.random.default_rng(0)
    if kind == "power law":
        return np.minimum(4 * rng.pareto(1.2, rows) + 1, rows).astype(np.int64)
    if kind == "one huge row":  # with a fifth of the terms
        return np.where(np.arange(rows) == rows // 3, 4 * rows, rng.poisson(16, rows))
    return rng.poisson(int(kind), rows)


def csr(kind: str, rows: int, columns: int, device: str) -> Job:
    lengths = torch.from_numpy(row_lengths(kind, rows)).to(device)
    row = torch.repeat_interleave(lengths)
    col = ((row * columns + torch.randint_like(row, columns)).sort().values % columns).int()
    ptr = torch.cat([lengths[:1] * 0, lengths.cumsum(0)]).int()
    val, x = torch.randn(len(col), device=device), torch.randn(columns, device=device)
    expected = torch.zeros(rows, dtype=torch.float64, device=device).index_add_(0, row, val * x.double()[col])
    expected, inputs = expected.float(), {"val": val, "x": x, "col": col, "ptr": ptr}
    if device == "cpu":
        import scipy.sparse

        matrix = scipy.sparse.csr_array((val.numpy(), col.numpy(), ptr.numpy()), (rows, columns))
        return Job(CSR, inputs, expected, "SciPy", partial(matrix.dot, x.numpy()))
    with warnings.catch_warnings(action="ignore"):
        sparse = torch.sparse_csr_tensor(ptr, col, val, (rows, columns))
    return Job(CSR, inputs, expected, "`torch.sparse`", partial(torch.mv, sparse, x))


def top(count: int, rows: int, length: int, device: str) -> Job:
    x = torch.randn(rows, length, device=device)
    text, expected = (
        f"i[T, J] argtop=! x[T, E] where J in {count}",
        x.argsort(dim=1, descending=True, stable=True),
    )
    return Job(text, {"x": x}, expected[:, :count], "`torch.topk`", partial(torch.topk, x, count), 0)


def histogram(count: int, device: str) -> Job:
    pixel, text = (
        torch.randint(256, (count,), device=device, dtype=torch.int32),
        "h[B] = 0 where B in 256; h[i[N]] +=. 1",
    )
    call = partial(torch.bincount, pixel, minlength=256)
    return Job(text, {"i": pixel}, call().int(), "`torch.bincount`", call, 0)


def viterbi(steps: int, states: int, device: str) -> Job:
    move, emit = (torch.randn(count, states).numpy() for count in (states, steps))

    def loop() -> np.ndarray:
        v, last = np.empty_like(emit), np.zeros(states, emit.dtype)
        for t in range(steps):
            v[t] = last = (last[:, None] + move).max(0) + emit[t]
        return v

    return Job(VITERBI, {"move": move, "emit": emit}, loop(), "a NumPy loop", loop)


def workloads(device: str, is_tiny: bool = False) -> Iterator[tuple[str, float | None, Callable[[str], Job]]]:
    """Each with its name, and the speed that it should reach."""

    def size(cuda: Any, cpu: Any, tiny: Any) -> Any:
        return tiny if is_tiny else cuda if device == "cuda" else cpu

    def target(cuda: float | None, cpu: float | None = None) -> float | None:
        return cuda if device == "cuda" else cpu

    shape = size((8, 4096, 2048), (8, 1024, 1024), (2, 40, 3))
    for dtype in (torch.float32, torch.bfloat16):
        yield f"linear {shape}, {str(dtype)[6:]}", target(0.7), partial(linear, shape, dtype)
    shape = size((8, 512, 2048), (1, 512, 2048), (1, 5, 3))
    yield f"selective scan {shape}", None, partial(selective, shape)
    count, shortest, longest = lengths = size((64, 500, 4000), (8, 500, 4000), (2, 3, 40))
    yield f"paged decoding, {count} of {shortest} to {longest}", target(0.7), partial(paged, *lengths)
    rows = size(1 << 20, 1 << 17, 64)
    for kind, fewer in (("4", 1), ("16", 1), ("256", 16), ("power law", 1), ("one huge row", 1)):
        named = f"csr, {rows // fewer:,} rows, {f'of about {kind}' if kind.isdigit() else kind}"
        yield named, target(0.9, 1.0), partial(csr, kind, rows // fewer, rows)
    rows = size(16384, 2048, 3)
    yield f"top-8 of 256, {rows:,} rows", target(1.5), partial(top, 8, rows, 256)
    rows, length = size((64, 128256), (8, 128256), (1, 99))
    yield f"top-50 of {length:,}, {rows} rows", None, partial(top, 50, rows, length)
    yield f"histogram of {(count := size(1 << 26, 1 << 23, 99)):,}", None, partial(histogram, count)
    for states in size((), (16, 64, 256), (3,)):
        yield f"viterbi, 1,000 steps of {states} states", target(None, 5), partial(viterbi, 1000, states)


def check(name: str, job: Job, result: Any) -> None:
    result, expected = map(torch.as_tensor, (result, job.expected))
    is_alike = (result.shape, result.dtype) == (expected.shape, expected.dtype)
    if not (is_alike and (result.double() - expected).abs().max() <= job.tolerance * expected.abs().max()):
        sys.exit(f"wrong result: {name}")


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", help="the beginnings of workloads' names; default: all")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--tiny", action="store_true", help="only to check the results")
    options = parser.parse_args(arguments)
    print(machine(options.device), "", "| Workload | Ricci, us | Peer | us | Speed | Target |", sep="\n")
    print("|---|---:|---|---:|---:|---:|")
    for name, target, make in workloads(options.device, options.tiny):
        if name.startswith(tuple(options.names or [""])):
            torch.manual_seed(0)
            job = make(options.device)
            call = partial(ricci.op(job.text), **job.inputs)
            check(name, job, call())
            ours, theirs = median_times({"ricci": call, "peer": job.call}, options.device).values()
            cells = name, f"{1e6 * ours:,.0f}", job.peer, f"{1e6 * theirs:,.0f}", f"{theirs / ours:.2f}x"
            print(f"| {' | '.join(cells)} | {f'{target}x' if target else ''} |", flush=True)


if __name__ == "__main__":
    main()
