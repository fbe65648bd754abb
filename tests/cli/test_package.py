"""`ricci package` and `ricci inspect`."""

import os
from pathlib import Path

import numpy as np
import pytest

import ricci
from ricci.aot.loading.fitting import FAMILY_ORDER
from ricci.cli import model_files
from tests.support.packages import HERE
from tests.support.toolchains import require_nvrtc

SUM = ["package", "y[N] +=! x[N, C]", "-i", "x=float32[N:64, 8]"]
SCRIPT = """
import torch
print("building")
model = torch.nn.Linear(4, 3).eval()
torch.nn.init.ones_(model.weight), torch.nn.init.zeros_(model.bias)
def both():
    return model, (torch.ones(2, 4),)
if __name__ == "__main__":
    raise SystemExit("this trains for a day")
"""


def test_an_op_is_packaged_inspected_and_unpacked(cli):
    made = cli.json(*SUM, "-o", "m.ricci", "-t", HERE)
    assert made == cli.json("inspect", "m.ricci", "--extract", "parts")
    assert (made["targets"], made["picked"]) == ([HERE], dict.fromkeys(FAMILY_ORDER) | {"cpu": HERE})
    assert made["signature"] == "m(x=float32[N, 8]) -> y=float32[N]" and made["arena_bytes"] == 0
    assert all(Path("parts", name).stat().st_size == file["bytes"] for name, file in made["files"].items())
    text = cli("inspect", "m.ricci").out
    assert all(words in text for words in (f"picks {HERE}", "planned for 64", "rows", "ricci_m.h", "arena"))
    np.testing.assert_array_equal(ricci.load("m.ricci")(np.ones((3, 8), np.float32)), [8, 8, 8])


def test_a_package_for_another_machine_can_be_inspected(cli):
    require_nvrtc()
    made = cli.json("package", "y[N] = -x[N]", "-i", "x=float32[8]", "-o", "m.ricci", "-t", "cuda:sm_75")
    assert made["variants"][0]["cases"][0]["kernels"][0]["statements"] == ["y"]
    if not made["picked"]["cuda"]:
        assert "no variant fits" in cli("inspect", "m.ricci").out
        with pytest.raises(ricci.Error, match="It holds cuda:sm_75"):
            ricci.load("m.ricci")


def test_sources_are_written_instead(cli):
    assert cli.json(*SUM, "-o", "rows.ricci", "--sources", "project") == {"sources": "project"}
    assert os.listdir() == ["project"] and "ricci_rows" in Path("project/CMakeLists.txt").read_text()


def test_a_module_in_a_script_and_an_exported_program(cli):
    torch = pytest.importorskip("torch")
    Path("net.py").write_text(SCRIPT)
    assert "float32[2, 4]" in cli.json("package", "net.py:both", "-o", "m.ricci", "-t", HERE)["signature"]
    cli.json("package", "net.py:model", "-i", "input=float32[B:8, 4]", "-o", "m.ricci", "-t", HERE)
    np.testing.assert_array_equal(ricci.load("m.ricci")(np.ones((5, 4), np.float32)), np.full((5, 3), 4))
    torch.export.save(
        torch.export.export(model := torch.nn.Linear(4, 3), (x := torch.randn(2, 4),)), "net.pt2"
    )
    cli.json("package", "net.pt2", "-o", "m.ricci", "-t", HERE)
    torch.testing.assert_close(ricci.load("m.ricci")(x), model(x))
    assert "defines no `other`" in cli("package", "net.py:other", "-o", "m.ricci").err
    assert "example_inputs" in cli("package", "net.py:model", "-o", "m.ricci").err
    Path("net.pt2").write_text("no program")
    assert "not a program from" in cli.error("package", "net.pt2", "-o", "m.ricci")


def test_a_steps_examples_go_by_name_and_share_a_usual_size(tmp_path):
    pytest.importorskip("torch")
    (script := tmp_path / "net.py").write_text("step = object()")
    _, (x, y) = model_files.read(f"{script}:step", ["y=int64[B]", "x=float32[B:8, 4]"])
    assert (x.shape, y.shape) == ((8, 4), (8,))


def test_mistakes_are_named(cli):
    assert "-o m.ricci" in cli.error(*SUM)
    assert "sm_9" in cli.error(*SUM, "-o", "m.ricci", "-t", "cpu,cuda:sm_9")
    assert "no such file" in cli.error("package", "absent.pt2", "-o", "m.ricci")
    assert "No such file" in cli.error("inspect", "m.ricci")
    assert not os.listdir()
