"""The CMake project builds without Ricci."""

import os
import subprocess

import pytest

import ricci
from ricci.aot import architectures
from ricci.aot.printing.project import project_files
from tests.support.c_interface import NAME, routines_for
from tests.support.packaged_ops import SOFTMAX_PROGRAM, softmax_op
from tests.support.toolchains import require_cuda_tool, require_nvrtc, require_program, require_target

pytestmark = pytest.mark.skipif(architectures.host_machine() != "x86-64", reason="it emulates from x86-64")
# Like the Android NDK's: clang, a target, and a root outside which nothing is looked for.
TOOLCHAIN = """
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(CMAKE_C_COMPILER clang)
set(CMAKE_C_COMPILER_TARGET aarch64-linux-gnu)
set(CMAKE_FIND_ROOT_PATH /usr/aarch64-linux-gnu)
set(CMAKE_FIND_ROOT_PATH_MODE_LIBRARY ONLY)
set(CMAKE_EXE_LINKER_FLAGS_INIT -static)
"""


def run(*command):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(command, capture_output=True, text=True, env=environment, timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def written(folder, routines, programs):
    for path, content in project_files(NAME, routines, programs).items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(content)
    return folder


def built(project, folder, *options):
    cmake = require_program("cmake")
    run(cmake, "-S", project, "-B", folder, *options)
    run(cmake, "--build", folder)
    return folder


def with_toolchain(folder):
    require_program("clang"), require_program("aarch64-linux-gnu-gcc")
    (folder / "toolchain.cmake").write_text(TOOLCHAIN)
    return f"-DCMAKE_TOOLCHAIN_FILE={folder / 'toolchain.cmake'}"


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    routines = routines_for(softmax_op(), ["cpu:x86-64-v2", "cpu:x86-64-v3", "cpu:aarch64"])
    return written(tmp_path_factory.mktemp("a project"), routines, {"check": SOFTMAX_PROGRAM.read_text()})


def test_a_shared_library_that_installs(project, tmp_path):
    (project / "weights.safetensors").write_text("weights")
    run("cmake", "--install", built(project, tmp_path / "build"), "--prefix", tmp_path / "installed")
    assert (tmp_path / "build/weights.safetensors").read_text() == "weights"
    assert (tmp_path / "installed/include/ricci_model.h").exists()
    program = tmp_path / "installed/bin/check"
    assert run(require_program("qemu-x86_64"), "-cpu", "Nehalem", program) == "cpu:x86-64-v2: 0 wrong\n"
    assert run("qemu-x86_64", "-cpu", "Haswell", program) == "cpu:x86-64-v3: 0 wrong\n"


def test_a_static_library_through_a_toolchain_file(project, tmp_path):
    folder = built(project, tmp_path / "build", with_toolchain(tmp_path), "-DBUILD_SHARED_LIBS=OFF")
    assert (folder / "libricci_model.a").exists()
    assert run(require_program("qemu-aarch64"), folder / "check") == "cpu:aarch64: 0 wrong\n"


def test_a_toolchain_for_another_machine_is_refused(tmp_path):
    routines = routines_for(ricci.op("y[N] = x[N]", ["x=int8[3]"]), ["cpu:x86-64-v2"])
    with pytest.raises(
        AssertionError, match=r"toolchain is for aarch64, but the package has kernels for\s+x86-64"
    ):
        built(written(tmp_path, routines, {}), tmp_path / "build", with_toolchain(tmp_path))


def test_cuda_kernels_become_embedded_fatbins(tmp_path):
    require_nvrtc()
    product = ricci.op("c[M, N] +=! a[M, K] * b[N, K]", ["a=bfloat16[512, 512]", "b=bfloat16[512, 512]"])
    project = written(tmp_path / "a project", routines_for(product, ["cuda:sm_90a", "cuda:compute_80"]), {})
    library = (
        built(project, tmp_path / "a build", f"-DRICCI_NVCC={require_cuda_tool('nvcc')}")
        / "libricci_model.so"
    )
    listed = run(require_cuda_tool("cuobjdump"), "--list-elf", "--list-ptx", library).splitlines()
    assert sorted(line.rsplit(".", 2)[1:] for line in listed) == [["sm_80", "ptx"], ["sm_90a", "cubin"]]


@pytest.mark.parametrize("name", ["opencl", "sycl"])
def test_kernels_that_a_driver_compiles(tmp_path, name):
    routines = routines_for(softmax_op(), [require_target(name)])
    project = written(tmp_path / "a project", routines, {"check": SOFTMAX_PROGRAM.read_text()})
    assert run(built(project, tmp_path / "a build") / "check") == f"{name}: 0 wrong\n"
