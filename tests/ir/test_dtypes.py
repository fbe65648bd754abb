from itertools import product

import pytest

from ricci.ir.dtypes import TENSOR_TYPES, promote


def test_promotion_is_pytorchs() -> None:
    torch = pytest.importorskip("torch")
    names = [name for name in TENSOR_TYPES if not name.startswith("float8")]
    for a, b in product(names, repeat=2):
        expected = torch.promote_types(getattr(torch, a), getattr(torch, b))
        assert getattr(torch, promote(TENSOR_TYPES[a], TENSOR_TYPES[b]).name) == expected, (a, b)
