"""Work is divided for the threads that will run it."""

import pytest

from ricci import host
from tests.runtime.processes import output_of, start

# The tuner's own processes see neither the pretended cores nor the threads.
_TWELVE_OF_SIXTEEN = """
import numpy as np
import ricci
from ricci import host
from ricci.targets import find_target

host.cores, host._default_threads = lambda: 16, lambda: 12
rng = np.random.default_rng(0)
a, x = (rng.integers(-3, 4, shape).astype(np.float32) for shape in [(384, 384), (5, 40_000)])
text = "c[M, N] +=! a[M, K] * a[K, N]; m[R] >=! x[R, C]; s[R] +=! exp(x[R, C] - m[R])"
op = ricci.op(text, outputs=["c", "s"])
outcome = op._variants.tune((a, x), {}, 3, None)
c, s = op(a, x)
np.testing.assert_array_equal(c, a @ a)
np.testing.assert_allclose(s, np.exp(x.astype(float) - 3).sum(1), rtol=1e-5)
print(find_target("cpu").capabilities.cores, outcome.trials, outcome.failures)
"""


@pytest.mark.parametrize(
    "cores, threads, planned",
    [(16, 16, 16), (16, 12, 12), (32, 24, 24), (16, 8, 16), (16, 3, 15), (16, 1, 16), (2, 5, 2)],
)
def test_the_cores_planned_for(cores, threads, planned, monkeypatch):
    monkeypatch.setattr(host, "cores", lambda: cores)
    monkeypatch.setattr(host, "host_threads", lambda: threads)
    assert host.planned_cores.__wrapped__() == planned


def test_an_op_is_tuned_and_run_for_fewer_threads_than_cores():
    assert output_of(start(_TWELVE_OF_SIXTEEN)) == "12 3 []"
