"""Programs that are built with a package's header alone, and run on processors of other generations."""

import re
import subprocess
from pathlib import Path

import pytest

import ricci
from ricci.aot import architectures, building
from ricci.aot.printing.c_text import c_name, fixed_file
from ricci.aot.printing.header import header
from ricci.errors import TargetError
from ricci.targets.cpu import machine
from tests.support.c_interface import HOST, NAME, routines_for
from tests.support.packaged_ops import SOFTMAX_PROGRAM, softmax_op
from tests.support.toolchains import require_program, require_target

pytestmark = pytest.mark.skipif(architectures.host_machine() != "x86-64", reason="it emulates from x86-64")
STRICT = ["-Wall", "-Wextra", "-Wshadow", "-Werror"]
X86_LEVELS = ["cpu:x86-64-v2", "cpu:x86-64-v3", "cpu:x86-64-v4"]


def run(*command, status=0):
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode == status, done.stderr
    return done.stderr if status else done.stdout


def built_program(folder, targets, compiler):
    routines = routines_for(softmax_op(), targets)
    (built,) = building.build(NAME, routines)
    (folder / "libricci_model.so").write_bytes(built.library)
    (folder / "ricci_model.h").write_text(header(NAME, routines))
    places = f"-I{folder}", f"-L{folder}", f"-Wl,-rpath,{folder}"
    run(
        compiler,
        "-std=c99",
        "-pedantic",
        *STRICT,
        SOFTMAX_PROGRAM,
        *places,
        "-lricci_model",
        "-lm",
        "-o",
        folder / "program",
    )
    return folder / "program"


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    return built_program(tmp_path_factory.mktemp("x86"), X86_LEVELS, require_program("gcc"))


def test_the_best_level_is_picked_and_any_lower_one_can_be(program):
    runs = [name for name in X86_LEVELS if machine.ARCHITECTURES[name[4:]] in machine.supported()]
    assert run(program) == f"{runs[-1]}: 0 wrong\n"
    for name in runs:
        assert run(program, name) == f"{name}: 0 wrong\n"


@pytest.mark.parametrize(
    "processor, level",
    [("Nehalem", "v2"), ("SandyBridge", "v2"), ("Haswell,-xsave", "v2"), ("Haswell", "v3")],
)
def test_older_processors(program, processor, level):
    assert run(require_program("qemu-x86_64"), "-cpu", processor, program) == f"cpu:x86-64-{level}: 0 wrong\n"


def test_a_processor_that_is_too_old_is_told_what_the_library_holds(program):
    message = run(require_program("qemu-x86_64"), "-cpu", "core2duo", program, status=8)
    assert all(f"{name} (this processor lacks sse4.1)" in message for name in X86_LEVELS)


def test_opencl(tmp_path):
    assert (
        run(built_program(tmp_path, [require_target("opencl")], require_program("gcc")))
        == "opencl: 0 wrong\n"
    )


def test_aarch64_which_has_no_opencl_driver_here(tmp_path):
    compiler = require_program("aarch64-linux-gnu-gcc")
    program = built_program(tmp_path, ["cpu:aarch64", "opencl"], compiler)
    root = Path(run(compiler, "-print-file-name=libc.so.6").strip()).resolve().parent.parent
    emulated = require_program("qemu-aarch64"), "-L", root, program
    assert run(*emulated, "any") == "cpu:aarch64: 0 wrong\n"
    assert "opencl (no OpenCL driver was found)" in run(*emulated, "opencl", status=8)


@pytest.mark.parametrize(
    "targets, x86, arm",
    [
        (["opencl", "opencl:aarch64"], ["opencl"], ["opencl:aarch64"]),
        (["opencl:aarch64", "vulkan"], ["vulkan"], ["opencl:aarch64", "vulkan"]),
        (["opencl", "opencl:x86-64", "cpu:aarch64"], ["opencl:x86-64"], ["opencl", "cpu:aarch64"]),
        (["cpu:aarch64", "opencl"], None, ["opencl", "cpu:aarch64"]),
    ],
)
def test_which_library_holds_which_target(targets, x86, arm):
    libraries = architectures.by_machine(targets)
    assert (libraries.get("x86-64"), libraries.get("aarch64")) == (x86, arm)


def test_a_missing_cross_compiler_is_named(monkeypatch, tmp_path):
    routines = routines_for(ricci.op("y[N] = x[N]", ["x=int8[3]"]), ["cpu:aarch64"])
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(TargetError, match="apt install gcc-aarch64-linux-gnu"):
        building.build(NAME, routines)


def test_the_library_needs_only_the_c_library_and_exports_only_its_header(program):
    library = program.with_name("libricci_model.so")
    needed = re.findall(r"NEEDED.*\[(\w+)", run(require_program("readelf"), "-d", library))
    assert "libc" in needed and set(needed) <= {"libc", "libm", "libdl", "libpthread"}
    exported = run(require_program("nm"), "-D", "--defined-only", "--format=just-symbols", library).split()
    declared = re.findall(r"ricci_NAME_(\w+)\(", fixed_file("functions.h"))
    assert sorted(exported) == sorted(f"ricci_model_{name}" for name in declared)


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_the_runtime_agrees_with_the_header_and_draws_no_warning(program, compiler):
    runtime = Path(building.__file__).with_name("c") / "runtime.c"
    flags = "-DRICCI_PREFIX=ricci_model_", "-DRICCI_HAS_CUDA", "-D_GNU_SOURCE=", "-Wno-unused-parameter"
    run(
        require_program(compiler),
        "-fsyntax-only",
        *STRICT,
        *flags,
        "-include",
        program.with_name("ricci_model.h"),
        runtime,
    )


def test_names_stay_names_and_headers_combine_in_cpp(tmp_path):
    op = ricci.op(
        "errno[N] = linux[N] * new + new_ + auto",
        ["linux=float32[4]", "new=float32", "new_=bool", "auto=int8"],
    )
    names = [c_name(text) for text in ("*/ int", "7", "math", "é")]
    assert names == ["int", "p7", "math", "p"]
    for name in names:
        (tmp_path / f"{name}.h").write_text(header(name, routines_for(op, [HOST])))
    (tmp_path / "all.cpp").write_text(
        "#include <errno.h>\n" + "".join(f'#include "{name}.h"\n' for name in names)
    )
    run(require_program("g++"), "-fsyntax-only", "-pedantic", *STRICT, tmp_path / "all.cpp")
