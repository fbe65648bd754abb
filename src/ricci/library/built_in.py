"""The ops that AutoRT's scripts expect to find: a product, and the parts of a Llama's decoding step."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

from ricci.runtime.op import Op, op
from ricci.runtime.report import Report

_TYPES = {"f32": "float32", "f16": "float16"}


class _TwoForms(Op):
    """An op with a twin, which declares one input otherwise. That argument decides which one serves."""

    def __init__(self, usual: Op, twin: Op, deciding: str, suits_twin: Callable[[Any], bool]) -> None:
        super().__init__(usual._script, usual.name, None)
        self._usual, self._twin, self._deciding, self._suits_twin = usual, twin, deciding, suits_twin
        self._position = list(usual._script.parameters).index(deciding)

    def _form(self, args: Sequence[Any], by_name: Mapping[str, Any]) -> Op:
        given = args[self._position] if len(args) > self._position else by_name.get(self._deciding)
        return self._twin if self._suits_twin(given) else self._usual

    def __call__(self, /, *args: Any, out: Any = None, **by_name: Any) -> Any:
        return self._form(args, by_name)(*args, out=out, **by_name)

    def source(self, /, *args: Any, **by_name: Any) -> str:
        return self._form(args, by_name).source(*args, **by_name)

    def explain(self, /, *args: Any, **by_name: Any) -> Report:
        return self._form(args, by_name).explain(*args, **by_name)

    def tune(self, /, *args: Any, trials: int = 32, seconds: float | None = None, **by_name: Any) -> Self:
        self._form(args, by_name).tune(*args, trials=trials, seconds=seconds, **by_name)
        return self

    def save(self) -> Self:
        """Every process has it, and a file would hide it behind one of its forms."""
        return self

    def __reduce__(self) -> tuple[Callable[[str], Op], tuple[str]]:
        return make, (self.name,)


def _gemm(name: str, dtype: str) -> Op:
    return op("c[M, N] +=! a[M, K] * b[K, N]", [f"a={dtype}[M, K]", f"b={dtype}[K, N]"], name=name)


def _rmsnorm(name: str, dtype: str) -> Op:
    def form(size: str, index: str) -> Op:
        return op(
            f"y[N]: {dtype} = x[N] * rsqrt(sum_of_squares[{index}] * inverse_count + 1e-5) * weight[N]",
            [
                "x=float32[N]",
                f"sum_of_squares=float32[{size}]",
                f"weight={dtype}[N]",
                "inverse_count=float32",
            ],
            name=name,
        )

    return _TwoForms(form("", ""), form("1", "0"), "sum_of_squares", _has_dimensions)


def _has_dimensions(array: Any) -> bool:
    return len(getattr(array, "shape", ())) > 0


def _rotary(name: str, dtype: str) -> Op:
    text = """
        angle[J] = position * inv_freq[J]
        own[H, J] = x[H, 0, J].when(J < half, x[H, 1, J - half]) where J in 2 * half
        partner[H, J] = (-x[H, 1, J]).when(J < half, x[H, 0, J - half]) where J in 2 * half
        out[H, J] = own[H, J] * cos(angle[J]) + partner[H, J] * sin(angle[J])
    """
    tensors = [f"x={dtype}[heads, 2, half]", f"inv_freq={dtype}[width]", f"out={dtype}[heads, width]"]
    return op(text, [*tensors, "position=float32"], name=name)


def _rotate(name: str, dtype: str) -> Op:
    text = """
        angle[N] = position * inv_freq[0, N // 2] where N in 2 * pairs
        partner[N] = (-x[N + 1]).when(N % 2 == 0, x[N - 1]) where N in 2 * pairs
        out[N] = x[N] * cos(angle[N]) + partner[N] * sin(angle[N])
    """
    tensors = [f"inv_freq={dtype}[1, pairs]", f"x={dtype}[n]", f"out={dtype}[n]"]
    return op(text, [*tensors, "position=float32"], name=name)


def _attention(name: str, dtype: str) -> Op:
    text = f"""
        product[H, S] +=! q[H, D] * k[S, H, D]
        score[H, S] = product[H, S] * scale[0]
        total[H] logsumexp=! score[H, S]
        y[H, D]: {dtype} +=! exp(score[H, S] - total[H]) * v[S, H, D]
    """
    tensors = [f"q={dtype}[heads, d]", f"k={dtype}[s, heads, d]", f"v={dtype}[s, heads, d]"]
    wide, narrow = (op(text, [*tensors, f"scale={scale}[1]"], name=name) for scale in _TYPES.values())
    return _TwoForms(wide, narrow, "scale", _is_narrow)


def _is_narrow(array: Any) -> bool:
    return getattr(getattr(array, "dtype", None), "itemsize", None) == 2


_MAKERS = {"gemm": _gemm, "rmsnorm": _rmsnorm, "rotary": _rotary, "rotate": _rotate, "attention": _attention}
NAMES = tuple(f"{kind}_{suffix}" for kind in _MAKERS for suffix in _TYPES)


def make(name: str) -> Op:
    kind, suffix = name.split("_")
    return _MAKERS[kind](name, _TYPES[suffix])
