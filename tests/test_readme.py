import re
from pathlib import Path

import numpy as np


def test_the_readmes_example_runs(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("RICCI_HOME", str(tmp_path))
    readme = (Path(__file__).parents[1] / "README.md").read_text()
    (example,) = re.findall(r"```python\n(.*?)```", readme, re.DOTALL)
    names = {}
    exec(example.replace(".tune(x)", ".tune(x, trials=2)"), names)
    np.testing.assert_allclose(names["y"].sum(1), 1, rtol=1e-5)
    assert "arena: 0 bytes" in capsys.readouterr().out
    roads = np.array([[0, 1, 9], [1, 0, 2], [9, 2, 0]], np.float32)
    assert names["shortest_paths"](roads, roads)[0, 2] == 3
