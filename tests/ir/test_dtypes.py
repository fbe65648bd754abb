from itertools import product

import numpy as np
import pytest

from ricci.ir import meaning, ops
from ricci.ir.dtypes import BFLOAT16, TENSOR_TYPES, promote


def test_promotion_is_pytorchs() -> None:
    torch = pytest.importorskip("torch")
    names = [name for name in TENSOR_TYPES if not name.startswith("float8")]
    for a, b in product(names, repeat=2):
        expected = torch.promote_types(getattr(torch, a), getattr(torch, b))
        assert getattr(torch, promote(TENSOR_TYPES[a], TENSOR_TYPES[b]).name) == expected, (a, b)


def test_bfloat16_constants_round_as_arrays_do() -> None:
    ties = (np.arange(0, 1 << 16, 127, np.uint32)[:, None] << 16) + np.uint32([0, 0x7FFF, 0x8000, 0x8001])
    with np.errstate(all="ignore"):
        values = [*ties.view(np.float32).ravel().tolist(), np.inf, -np.inf, 3.4e38, -1e300, 1e-45, -0.0]
        wanted = meaning.convert(values, BFLOAT16).astype(float)
    assert [repr(ops.const(value, BFLOAT16).attr) for value in values] == list(map(repr, wanted.tolist()))
