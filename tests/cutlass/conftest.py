"""Sets whose kernels run on the host. The registry, the build and all the Python are the real ones."""

import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from ricci.cutlass import building, config, descriptions, expansion, project
from ricci.runtime import offers
from tests.cli.conftest import cli  # noqa: F401
from tests.support.toolchains import missing_toolchain, require_program

_NVCC = """#!{python}
import subprocess, sys
given = sys.argv[1:]
for option in [word for word in given if word.startswith("--options-file=")]:
    given += open(option.partition("=")[2]).read().split()
kept = [w for w in given if not w.startswith(("--expt", "--options", "-gencode", "-X", "-nodlink", "-O"))]
kept = [part for word in kept for part in (["-x", "c++", word] if word.endswith(".cu") else [word])]
sys.exit(subprocess.call(["g++", "-fPIC", "-I.", "-I" + {here!r}, *kept]))
"""
# A number of stages chooses what is wrong with a kernel.
FAULTS = {5: "WRONG", 6: "CRASHES", 7: "OTHER_DEVICE", 8: "does not compile"}


def host_source(i):
    types = ", ".join(f"RICCI_CUTLASS_{dtype.upper()}" for dtype in (i.a, i.c, i.d))
    layouts = ", ".join(str(int(layout == "row")) for layout in (i.layout_a, i.layout_b, i.layout_d))
    scaling, workspace = f"RICCI_CUTLASS_SCALING_{i.scaling.upper()}", 4096 * (i.scheduler == "stream_k")
    kernel = (
        f"HostKernel<{types}, {layouts}, {scaling}, {workspace}, {FAULTS.get(i.stages, 'RIGHT')}>::kernel"
    )
    return (
        f'#include "host_kernel.h"\nextern const ricci::Kernel {descriptions.name_of(i)}_kernel = {kernel};\n'
    )


@pytest.fixture(autouse=True)
def _cutlass(monkeypatch):
    try:
        descriptions.library()
    except RuntimeError as error:
        missing_toolchain(str(error))
    monkeypatch.setattr(offers, "_offers", {})


@pytest.fixture(scope="session")
def host_nvcc(tmp_path_factory):
    require_program("g++")
    path = tmp_path_factory.mktemp("nvcc") / "nvcc"
    path.write_text(_NVCC.format(python=sys.executable, here=str(Path(__file__).parent)))
    path.chmod(0o755)
    return path


@pytest.fixture
def on_host(host_nvcc, monkeypatch):
    @contextmanager
    def entered(device):
        yield 0

    pytest.importorskip("torch")
    monkeypatch.setenv("CUDACXX", str(host_nvcc))
    monkeypatch.setattr(descriptions, "source_of", host_source)
    monkeypatch.setattr("ricci.cutlass.kernels.entered", entered)


@pytest.fixture
def built(on_host, tmp_path):
    def build(text, folder=tmp_path / "set"):
        project.generate(expansion.expand(config.parse(text, "test.toml")).instances, folder)
        assert not building.Builder(folder).build(2).failed
        return folder

    return build
