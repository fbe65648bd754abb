"""Importing, and machines that lack a tool."""

import pytest

import ricci
from ricci.errors import TargetError
from tests.notation.examples import whole
from tests.runtime.processes import output_of, start

HEAVY = "torch", "cuda", "pyopencl", "wgpu", "ml_dtypes", "typer", "rich"


def test_numpy_work_loads_no_torch_and_no_driver():
    code = f"""
import sys, numpy, ricci
ricci.op("y[] +=! x[N]")(numpy.ones(3))
ricci.synchronize()
print([name for name in {HEAVY} if name in sys.modules])
"""
    assert output_of(start(code)) == "[]"


def test_all_that_needs_pytorch_says_how_to_install_it():
    code = """
import sys
sys.modules["torch"] = None
import ricci
for use in "device()", "explain(abs, 1)", "train.compile(1, 2, 3, (4, 5))", "compat.antares":
    try:
        eval("ricci." + use)
    except ricci.Error as error:
        print(error)
"""
    assert output_of(start(code)).count("pip install 'ricci[torch]'") == 4


@pytest.mark.parametrize(
    "compiler, message", [("", "needs a C compiler"), ("no-such-cc", "CC names `no-such-cc`")]
)
def test_no_compiler(compiler, message, tmp_path, monkeypatch):
    made, x = ricci.op(f"y[N] = x[N] + {len(message)}.03125"), whole(3)
    with monkeypatch.context() as without:
        without.setenv("PATH", str(tmp_path))
        without.setenv("CC", compiler)
        with pytest.raises(TargetError, match=f"{message}.*Install gcc or clang"):
            made(x)
        assert made.source(x)
    assert made(x)[0] == x[0] + len(message) + 0.03125


@pytest.mark.parametrize("name, package", [("cuda", "cuda"), ("opencl", "pyopencl"), ("vulkan", "wgpu")])
def test_a_missing_package_is_named(name, package):
    code = f"""
import sys
sys.modules["{package}"] = None
import numpy, ricci
made = ricci.op("y[N] = x[N]", target="{name}")
assert made.source(numpy.ones(3, "f"))
try:
    made(numpy.ones(3, "f"))
except ricci.Error as error:
    print(error)
"""
    assert f"the {name} target needs" in output_of(start(code))
