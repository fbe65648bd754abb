"""A few programs that between them use every schedule, with sizes that leave ragged tiles."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

import ricci
from ricci.ir.dtypes import TENSOR_TYPES


@dataclass(frozen=True)
class Sample:
    text: str
    inputs: dict[str, tuple[Any, ...]]  # a type, then the shape

    def arguments(self) -> dict[str, NDArray[Any]]:
        """Small integers, which also serve as indices."""
        rng = np.random.default_rng(0)
        return {
            name: rng.integers(0, 4, shape).astype(TENSOR_TYPES[dtype].numpy)
            for name, (dtype, *shape) in self.inputs.items()
        }

    def run(self, target: str) -> NDArray[np.float64]:
        return np.asarray(ricci.op(self.text, target=target)(**self.arguments())).astype(np.float64)

    def check(self, target: str) -> None:
        np.testing.assert_allclose(self.run(target), self.run("reference"), rtol=2e-5, atol=1e-6)


SAMPLES = {
    "softmax": Sample(
        "m[N] >=! x[N, C]; s[N] +=! exp(x[N, C] - m[N]); y[N, C] = exp(x[N, C] - m[N]) / s[N]",
        {"x": ("float32", 3, 301)},
    ),
    "functions": Sample(
        "y[N] = tanh(x[N]) + erf(x[N]) + log1p(x[N]) + rsqrt(x[N] + 1) + sin(x[N]) + rfloor(x[N] / 3)",
        {"x": ("float32", 37)},
    ),
    "narrow floats": Sample(
        "y[N]: float16 = (a[N] * b[N] + c[N]).cast(`bfloat16`)",
        {"a": ("float16", 43), "b": ("bfloat16", 43), "c": ("float8_e4m3fn", 43)},
    ),
    "integers": Sample(
        "y[N] = (a[N] - 2) // (b[N] + 1) + (a[N] << b[N]) + c[N] % 3 + max(a[N], b[N]).when([f[N]], 7)",
        {"a": ("int8", 45), "b": ("int16", 45), "c": ("int64", 45), "f": ("bool", 45)},
    ),
    "column argmax": Sample("y[C] argmax=! x[N, C]", {"x": ("float64", 70, 19)}),
    "float64 after a sum": Sample(
        "s[C] +=! x[N, C]; y[C] = exp(s[C].cast(`float64`) * 0.1 + 0.3)", {"x": ("float32", 5, 99)}
    ),
    "transpose": Sample("y[C, N] = x[N, C]", {"x": ("float32", 37, 44)}),
    "gather": Sample("y[N] +=! x[i[N, K]]", {"x": ("float32", 4), "i": ("int64", 21, 40)}),
    "scatter": Sample(
        "t[i[N], C] +=. x[N, C]", {"t": ("float32", 4, 11), "i": ("int32", 23), "x": ("float32", 23, 11)}
    ),
    "histogram": Sample(
        "t[i[N]] +=. x[N]", {"t": ("float32", 4), "i": ("int32", 16400), "x": ("float32", 16400)}
    ),
    "recurrence": Sample(
        "v[T, S] max=! v[T - 1, P].outside(0.0) + move[P, S] + emit[T, S]",
        {"move": ("float32", 9, 9), "emit": ("float32", 5, 9)},
    ),
    "recurrence through memory": Sample(
        "y[T, S] = x[T, S] + y[(T - 1) // 2, 8 - S].outside(0.0) where T in x.size(0); z[S] +=! y[T, S]",
        {"x": ("float32", 1100, 9)},
    ),
    "ragged": Sample(
        "y[R] +=! x[J] where J in range(R, R + n[R] // 3 * 300 + 2)",
        {"x": ("float32", 400), "n": ("int32", 70)},
    ),
    "matmul": Sample(
        "t[M, N] +=! a[M, K] * b[K, N]; c[M, N] = max(t[M, N] - 70, 0.0)",
        {"a": ("float32", 19, 37), "b": ("float32", 37, 35)},
    ),
    "max-plus argmax": Sample(
        "c[M, N] argmax=! a[M, K] + b[K, N]", {"a": ("float32", 9, 21), "b": ("float32", 21, 17)}
    ),
    "nearest neighbour": Sample(
        "d[M, N] +=! abs(x[M, D] - y[N, D]); o[M] <=! d[M, N]",
        {"x": ("int32", 11, 20), "y": ("int32", 70, 20)},
    ),
    "attention": Sample(
        "p[Q, K] +=! q[Q, D] * k[K, D]; s[Q, K] = (p[Q, K] / 16).when([K < Q + 30], -inf);"
        "l[Q] logsumexp=! s[Q, K]; o[Q, E] +=! exp(s[Q, K] - l[Q]) * v[K, E]",
        {"q": ("float32", 11, 20), "k": ("float32", 70, 20), "v": ("float32", 70, 9)},
    ),
    "convolution": Sample(
        "y[H, F] +=! x[H + R - 1, C].outside(0.0) * w[F, R, C] where H in 13",
        {"x": ("float32", 13, 8), "w": ("float32", 9, 3, 8)},
    ),
}
