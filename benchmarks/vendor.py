"""Times generated kernels beside the vendor's, one large operator at a time.

The rules in `ricci.pytorch.backend.vendor` rest on this.
"""

import argparse
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from typing import Any

import torch
from torch import Tensor

import ricci
from benchmarks.measure import machine, median_times

aten = torch.ops.aten
Case = tuple[Callable[..., Any], list[Tensor]]
_TYPES = {
    "bfloat16": torch.bfloat16,
    "tf32": torch.float32,
    "float32": torch.float32,
    "float64": torch.float64,
}
_LAYOUTS = {"nhwc": torch.channels_last, "nchw": torch.contiguous_format}


def _matmul(size: tuple[int, int, int], is_transposed: bool, draw: Callable[..., Tensor]) -> Case:
    m, k, n = size
    return torch.mm, [draw(k, m).T, draw(k, n)] if is_transposed else [draw(m, k), draw(n, k).T]


def _convolution(
    batch: int, groups: int, layout: Any, is_gradient: bool, draw: Callable[..., Tensor]
) -> Case:
    x, y, w = (
        t.to(memory_format=layout) for t in (*draw(2, batch, 128, 28, 28), draw(128, 128 // groups, 3, 3))
    )
    settings = [1, 1], [1, 1], [1, 1], False, [0, 0], groups
    if is_gradient:
        return lambda *args: aten.convolution_backward(*args, None, *settings, [True, True, False])[:2], [
            y,
            x,
            w,
        ]
    return lambda *args: aten.convolution(*args, None, *settings), [x, w]


def _attention(
    shape: tuple[int, ...], dropout: float, is_gradient: bool, draw: Callable[..., Tensor]
) -> Case:
    def attend(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        return torch.nn.functional.scaled_dot_product_attention(q, k, v, dropout_p=dropout, is_causal=True)

    return attend, [draw(*shape).requires_grad_(is_gradient) for _ in "qkv"]


def cases(device: str) -> Iterator[tuple[str, str, Callable[..., Case]]]:
    on_gpu = device == "cuda"
    types = [name for name in _TYPES if on_gpu or name != "tf32"]
    size = (8192, 768, 3072) if on_gpu else (512, 768, 768)
    for dtype, is_transposed in product(types, (False, True)):
        yield "matmul" + ", K outermost" * is_transposed, dtype, partial(_matmul, size, is_transposed)
    for dtype, layout, groups, is_gradient in product(types[:-1], _LAYOUTS, (1, 128), (False, True)):
        name = f"{'depthwise ' * (groups > 1)}convolution {layout}{', gradients' * is_gradient}"
        if groups == 1 or dtype != "tf32":
            yield (
                name,
                dtype,
                partial(_convolution, 128 if on_gpu else 8, groups, _LAYOUTS[layout], is_gradient),
            )
    shape = (8, 12, 1024, 64) if on_gpu else (1, 12, 512, 64)
    for dtype, dropout, is_gradient in product(("bfloat16", "float32"), (0.0, 0.1), (False, True)):
        name = f"attention{' with dropout' * bool(dropout)}{', and gradients' * is_gradient}"
        if on_gpu or not dropout:  # a CPU has no fused operator for that
            yield name, dtype, partial(_attention, shape, dropout, is_gradient)


def _step(function: Callable[..., Any], inputs: list[Tensor]) -> None:
    result = function(*inputs)
    if inputs[0].requires_grad:
        torch.autograd.grad(result, inputs, result.detach())


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.vendor", description=__doc__)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument(
        "--part", type=int, nargs=2, default=(0, 1), metavar=("I", "N"), help="every Nth from I"
    )
    options = parser.parse_args()
    print(f"{machine(options.device)}\n")
    print("| Operator | Type | Vendor, us | Generated | Default |\n|---|---|--:|--:|---|")
    for name, dtype, build in list(cases(options.device))[options.part[0] :: options.part[1]]:
        torch._dynamo.reset()
        precision = "tf32" if dtype == "tf32" else "ieee"
        torch.backends.cuda.matmul.fp32_precision = torch.backends.cudnn.conv.fp32_precision = precision
        function, inputs = build(partial(torch.randn, dtype=_TYPES[dtype], device=options.device))
        own = torch.compile(function, backend="ricci", dynamic=False, options={"vendor": False})
        calls = {"vendor": partial(_step, function, inputs), "own": partial(_step, own, inputs)}
        times = median_times(calls, options.device)
        choice = "vendor" if ricci.explain(function, *inputs).vendor_calls else "generated"
        ratio = times["vendor"] / times["own"]
        print(f"| {name} | {dtype} | {times['vendor'] * 1e6:,.0f} | {ratio:.2f}x | {choice} |", flush=True)


if __name__ == "__main__":
    main()
