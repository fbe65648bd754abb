"""What a user names or writes never becomes code, an option or another path.

SVG is in `cli/test_plan.py`, the names of weights in `aot/test_c_weights.py`, and of saved ops in
`library/test_named.py`.
"""

import os
import subprocess
import sys

import numpy as np
import pytest

import ricci
from ricci import targets
from ricci.cli import cutlass
from tests.support.packages import HERE

WORD = "unquoted"
ODD = f'-o é */ "{WORD}" \'); ${{{WORD}}} $({WORD}) %s ??/ \\'
FOLDER = ODD.replace("/", "")
TEXT = f"y[N] = x[N] + 1  # {ODD}"


@pytest.mark.parametrize(
    "name", ["cpu", "cuda:sm_90a", "opencl", "vulkan", "directx", "metal", "hip", "sycl"]
)
def test_generated_source(name):
    assert WORD not in ricci.op(TEXT, ["x=float32[8]"], name=ODD, target=name).source()


@pytest.mark.parametrize("ending", [f" -D{WORD}", "\n", f"/../{WORD}"])
@pytest.mark.parametrize(
    "name", ["cpu:x86-64", "cuda:sm_90", "cuda:compute_80", "hip:gfx942", "sycl:xpu", "directx:", "metal:"]
)
def test_an_architecture_passes_no_option_to_a_compiler(name, ending):
    with pytest.raises(ricci.Error):
        targets.find_target(name + ending)


def test_the_folders_of_the_cache_the_records_and_a_package(tmp_path):
    folder = tmp_path / FOLDER
    folder.mkdir()
    code = f"""
import numpy as np, ricci
made, x = ricci.op({TEXT!a}, ["x=float32[4096]"], name={ODD!a}), np.ones(4096, np.float32)
print(made.tune(trials=2)(x).sum())
"""
    variables = {name: str(folder / name) for name in ("RICCI_CACHE_DIR", "RICCI_HOME")}
    done = subprocess.run(
        [sys.executable, "-c", code],
        env=os.environ | variables | {"TMPDIR": str(folder)},
        capture_output=True,
        text=True,
    )
    assert (done.stdout, done.stderr) == ("8192.0\n", "")
    made = ricci.op(TEXT, ["x=float32[2]"], name=ODD)
    loaded = ricci.load(ricci.package(made, folder / "m.ricci", targets=[HERE]))
    assert loaded(np.ones(2, np.float32)).tolist() == [2, 2]
    assert list(tmp_path.iterdir()) == [folder]


def test_projects(tmp_path):
    folder = tmp_path / FOLDER
    folder.mkdir()
    made = ricci.op(TEXT, ["x=float32[n]"], name=ODD)
    ricci.package(made, f"{FOLDER}.ricci", targets=[HERE, "metal"], sources=folder / "op")
    (folder / "c.toml").write_text(f"[[family]]\nname = '''{ODD}'''\na = 'int8'\ntile = '64x64x64'", "utf-8")
    cutlass.generate(str(folder / "cutlass"), str(folder / "c.toml"))
    files = [path for path in folder.glob("*/**/*") if path.is_file() and path.suffix != ".json"]
    assert len(files) > 10
    assert not [path for path in files if f'"{WORD}"' in path.read_text("utf-8") or "$" in path.name]
