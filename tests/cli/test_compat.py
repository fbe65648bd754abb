"""`ricci autort` and `ricci antares`."""

import codecs
import json
import subprocess
from pathlib import Path

import numpy as np
import pytest

from ricci import cache, targets
from ricci.compat import autort
from ricci.errors import TargetError
from ricci.runtime import calls, report
from ricci.tuning import store
from tests.runtime.processes import output_of, start
from tests.support.homes import home  # noqa: F401
from tests.support.toolchains import require_program

FROZEN = Path(__file__).parents[1] / "compat" / "format_1" / "product.cpp"
PRODUCT = (
    '- S = 12; einstein_v2("c[N, M] +=! a[N, K] * b[K, M]", input_dict={"a": {"dtype": "float32", '
    '"shape": [S, S]}, "b": {"dtype": "float32", "shape": [S, S // 2]}})'
)
GATHER = """- einstein_v2(
    input_dict={"table": {"dtype": "int32", "shape": [5, 3]}, "rows": {"dtype": "int32", "shape": [40]}},
    exprss="z[N, C] = table[rows[N], C] / 2; peak[N] >=! z[N, C]", extra_outputs=["z"])"""


@pytest.fixture(autouse=True)
def environment(monkeypatch):
    def set_variables(**variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, value)

    set_variables(BACKEND="", STEP="", CHECK="", COMPUTE_V1=PRODUCT)
    monkeypatch.setattr(report, "_MOST_TIMED_BYTES", -1)  # a kernel's own time would need the roofline
    return set_variables


def test_autort_tunes_and_keeps_an_op(cli):
    declarations = "-i", "x=float32[N:4096]", "-i", "b=float32[N]"
    outcome = cli("autort", "--ir", "y[N] = x[N] * gain + b[N]", *declarations, "-n", "affine")
    assert "autort.ops.affine(x, b, extra=[gain])" in outcome.out and not store.everything()
    np.testing.assert_array_equal(autort.ops.affine(*np.ones((2, 3), "f"), extra=[2]), [3, 3, 3])
    kept = cli.json("autort", "--ir", "y[N] = x[N] + b[N]", *declarations, "-c", "tune:2", "-t", "cpu")
    assert (kept["name"], kept["trials"]) == ("y", 2) and Path(kept["path"]).exists() and store.everything()


def test_autort_refuses_an_unknown_target_though_it_does_not_tune(cli):
    assert "'gpu' is not a target" in cli.error("autort", "--ir", "y[N] = x[N]", "-t", "gpu")


def test_autort_refuses_source(cli):
    assert "index notation" in cli.error("autort", "-n", "mine", "--source=void main() {}")


@pytest.mark.parametrize("backend", ["c-mcpu", pytest.param("c-cuda", marks=pytest.mark.gpu)])
def test_indices_are_generated_in_range_and_results_checked(cli, environment, backend):
    environment(BACKEND=backend, CHECK="1", COMPUTE_V1=GATHER)
    outcome = cli("antares", "--json")
    found = json.loads(outcome.out)
    assert (outcome.status, outcome.err, found["check"]["passed"]) == (0, "", True)
    assert found["outputs"] == ["peak=int32[40]", "z=int32[40, 3]"]


def test_without_variables_a_sample_runs(cli, environment):
    environment(COMPUTE_V1="")
    outcome = cli("antares")
    assert outcome.status == 0 and "#include" in outcome.out and "GB/s" in outcome.out


def test_a_failed_check_sets_the_status(cli, environment, monkeypatch):
    interpret = calls.interpret
    monkeypatch.setattr(calls, "interpret", lambda *args: [y + 1 for y in interpret(*args)])
    environment(CHECK="1")
    assert cli("antares").status == 3


def test_save_then_eval_then_compile(cli, environment):
    environment(BACKEND="c-mcpu", STEP="2")
    saved = cli.json("antares", "save", "kernel.cpp")
    assert saved["trials"] == 2 and store.everything()
    assert Path("kernel.cpp").read_text().endswith(saved["source"])
    environment(BACKEND="", COMPUTE_V1="", CHECK="1")
    again = cli.json("antares", "eval", "kernel.cpp")
    assert again["backend"] == "c-mcpu" and again["check"]["passed"]
    assert again["kernels"] == saved["kernels"]
    assert cli("antares", "compile", "kernel.cpp", "product/").err == ""
    require_program("cmake")
    subprocess.run([require_program("make"), "-C", "product"], check=True, capture_output=True)
    assert list(Path("product/build").glob("*product*"))


@pytest.mark.parametrize(
    "backend, word",
    [
        ("c-mcpu_avx512", "vector_size(64)"),
        ("c-mcpu_android", "vector_size(16)"),
        ("c-cuda_win64", "__global__"),
        ("c-rocm", "__global__"),
        ("c-hlsl_win64", "numthreads"),
        ("c-hlsl_xbox", "numthreads"),
        ("c-vulkan", "@compute"),
        ("c-ocl_amdgpu", "__kernel"),
        ("c-sycl_intel", "sycl::"),
        ("metal", "metal_stdlib"),
    ],
)
def test_code_is_saved_without_a_device(cli, environment, monkeypatch, backend, word):
    def lacking(*_):
        raise TargetError("there is no device")

    monkeypatch.setattr(targets, "find_device", lacking)
    environment(BACKEND=backend)
    outcome = cli("antares", "save", "kernel.txt")
    assert outcome.status == 0 and "not run here: there is no device" in outcome.err
    assert word in Path("kernel.txt").read_text().partition("\n\n")[2]
    environment(CHECK="1")
    assert "there is no device" in cli.error("antares", "eval", "kernel.txt")


def test_the_single_threaded_back_end_has_one_thread():
    code = """
import atexit
from ricci.cli import main
from ricci.runtime import report
from ricci.host import host_threads
report._MOST_TIMED_BYTES = -1
atexit.register(lambda: print(host_threads()))
main(["antares"])
"""
    assert output_of(start(code, BACKEND="c-scpu_win64", OMP_NUM_THREADS="3")).endswith("\n1")


@pytest.mark.parametrize(
    "saved_as",
    [
        lambda text: text.encode(),
        lambda text: codecs.BOM_UTF8 + text.replace("\n", " \r\n").encode(),
        lambda text: text.encode("utf-16"),
    ],
)
def test_format_1_opens(cli, environment, saved_as):
    Path("kernel.cpp").write_bytes(saved_as(FROZEN.read_text()))
    environment(COMPUTE_V1="", CHECK="1")
    outcome = cli("antares", "--json", "eval", "kernel.cpp")
    found = json.loads(outcome.out)
    assert (outcome.err, found["outputs"], found["check"]["passed"]) == ("", ["c=float32[12, 6]"], True)


@pytest.mark.parametrize(
    "text",
    [
        FROZEN.read_text() + "int mine;\n",
        f"// BACKEND: c-mcpu (default)\n// COMPUTE_V1: {PRODUCT}\nvoid f();\n",
    ],
    ids=["edited", "of Antares"],
)
def test_code_that_is_not_riccis_is_ignored_aloud(cli, text):
    Path("kernel.cpp").write_text(text)
    outcome = cli("antares", "eval", "kernel.cpp")
    assert outcome.status == 0 and "It is ignored" in outcome.err and "c=float32[12, 6]" in outcome.out


@pytest.mark.parametrize(
    "text, message",
    [
        ("int main() {}", "`kernel.cpp` has no line `// BACKEND"),
        ("// RICCI_FORMAT: 2\n", "needs a newer Ricci"),
        (f"// BACKEND: c-mcpu\n// COMPUTE_V1: {PRODUCT[:40]}", "in `kernel.cpp`: COMPUTE_V1, line 1"),
        (f"// BACKEND: c-ipu\n// COMPUTE_V1: {PRODUCT}", "no back end `c-ipu`"),
    ],
    ids=range(4),
)
def test_files_that_cannot_serve(cli, text, message):
    Path("kernel.cpp").write_text(text)
    assert message in cli.error("antares", "compile", "kernel.cpp", "folder")
    assert not Path("folder").exists()


@pytest.mark.parametrize(
    "variables, message",
    [
        ({"BACKEND": "c-ipu"}, "no back end `c-ipu`"),
        ({"STEP": "many"}, "STEP takes a whole number"),
        ({"CHECK": "-1"}, "CHECK takes a whole number"),
        ({"COMPUTE_V1": "- n = 9**9**9"}, "64 bits"),
    ],
)
def test_a_refused_save_leaves_the_old_file(cli, environment, variables, message):
    Path("kernel.cpp").write_text("old")
    environment(**variables)
    assert message in cli.error("antares", "save", "kernel.cpp")
    assert {path.name: path.read_text() for path in Path().iterdir()} == {"kernel.cpp": "old"}


def test_backends_and_clean(cli, environment):
    assert cli.json("antares", "backends")["c-rocm"] == "hip"
    environment(RICCI_CACHE_DIR="cache")
    cache.put(["key"], b"kernel")
    assert cli.json("antares", "clean")["removed"] == 1 and not cache.entries()
