import numpy as np

import ricci


def test_the_log_sum_exp_of_a_product_stores_no_logits(compiled_target):
    text = "d[M, N] +=! x[M, D] * w[N, D]; m[M] max=! d[M, N]; s[M] +=! exp(d[M, N] - m[M])"
    text += "; y[M] = m[M] + log(s[M])"
    x, w = np.random.default_rng(0).standard_normal((2, 150, 9), np.float32)
    op = ricci.op(text, target=compiled_target)
    np.testing.assert_allclose(op(x, w), np.logaddexp.reduce(x.astype(float) @ w.T, 1), rtol=1e-5)
    assert op.explain(x, w).arena_bytes < 150 * 150
