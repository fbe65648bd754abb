"""An op among PyTorch's tracers must be right or raise, also once it has a shortcut."""

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

import ricci


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("scalars", [(), (2.0,)])
@pytest.mark.parametrize("trace", [torch.jit.trace, lambda function, x: make_fx(function)(x)])
def test_a_trace_does_not_freeze_the_result(trace, scalars):
    op, x = ricci.op("y[N] = x[N] * s" if scalars else "y[N] = x[N] * 2"), torch.ones(4)
    op(x, *scalars)
    with pytest.raises(ricci.Error, match="traced"):
        trace(lambda x: op(x + 1, *scalars) + 1, x)


@pytest.mark.filterwarnings("ignore")
def test_an_op_runs_between_the_graphs_of_a_compiled_function():
    op = ricci.op("y[N] = x[N] * 2")
    compiled = torch.compile(lambda x: op(x + 1) + 1, backend="eager")
    for x in (torch.ones(4), torch.arange(4.0), torch.arange(5.0)):
        assert torch.equal(compiled(x), 2 * x + 3)
