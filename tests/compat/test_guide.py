import re
from pathlib import Path

import pytest

from ricci.compat import compute_v1

GUIDE = (Path(__file__).parents[2] / "docs" / "migrating.md").read_text()


def test_the_guides_examples_work(monkeypatch):
    pytest.importorskip("torch")
    monkeypatch.setenv("RICCI_TARGET", "cpu")
    (script,), names = re.findall(r"```python\n(.*?)```", GUIDE, re.DOTALL), {}
    exec(script.replace("tune:2", "tune:1"), names)
    assert names["y"].tolist() == [0, 0.5, 2, 4.5]
    (text,) = re.findall(r"COMPUTE_V1='(.*?)'", GUIDE, re.DOTALL)
    assert compute_v1.read(text).declarations == ["a=float32[512, 512]", "b=float32[512, 512]"]
