"""Mamba's selective scan. Its state, 16 times the size of the input, never reaches memory."""

import numpy as np

import ricci

TEXT = """
    decay[B, T, D, N] = exp(dt[B, T, D] * a[D, N])
    h[B, T, D, N] = decay[B, T, D, N] * h[B, T - 1, D, N].outside(0.0) + dt[B, T, D] * x[B, T, D] * b[B, T, N]
    y[B, T, D] +=! h[B, T, D, N] * c[B, T, N]
"""


def draw(batch: int, steps: int, channels: int, states: int) -> dict[str, np.ndarray]:
    rng = np.random.default_rng(0)
    arrays = {
        "x": rng.standard_normal((batch, steps, channels)),
        "dt": rng.uniform(0.001, 0.1, (batch, steps, channels)),
        "a": -rng.uniform(1, states, (channels, states)),
        "b": rng.standard_normal((batch, steps, states)),
        "c": rng.standard_normal((batch, steps, states)),
    }
    return {name: array.astype(np.float32) for name, array in arrays.items()}


def by_steps(x: np.ndarray, dt: np.ndarray, a: np.ndarray, b: np.ndarray, c: np.ndarray) -> np.ndarray:
    h, y = 0.0, np.empty_like(x)
    for t in range(x.shape[1]):
        h = np.exp(dt[:, t, :, None] * a) * h + (dt[:, t] * x[:, t])[..., None] * b[:, t, None]
        y[:, t] = (h * c[:, t, None]).sum(2)
    return y


def main() -> None:
    scan, inputs = ricci.op(TEXT), draw(batch=2, steps=500, channels=256, states=16)
    y = scan(**inputs)
    np.testing.assert_allclose(y, by_steps(**inputs), atol=1e-4)
    print(scan.explain(**inputs))
    # The result is linear in `x`, so its sum equals that of `x` times its gradient.
    gradient = scan.grad(["x"])(*(inputs[name] for name in ("dt", "a", "x", "b", "c")), np.ones_like(y))
    np.testing.assert_allclose((gradient * inputs["x"]).sum(dtype=float), y.sum(dtype=float), atol=1e-2)


if __name__ == "__main__":
    main()
