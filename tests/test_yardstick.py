"""The operators that speed is judged on give PyTorch's results."""

import pytest

import ricci

torch = pytest.importorskip("torch")

from benchmarks.operators import Operator, operators  # noqa: E402


@pytest.mark.parametrize("operator", operators("tiny"), ids=lambda operator: operator.name)
def test_agrees_with_pytorch(operator: Operator, target: str) -> None:
    inputs = operator.draw("cpu")
    result = ricci.op(operator.ir, operator.specs(), target=target)(*inputs)
    torch.testing.assert_close(result, operator.torch_fn(*inputs), rtol=1e-4, atol=1e-5)
