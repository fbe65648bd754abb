"""The generated folder, and its build."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import ricci
from ricci.cutlass import building
from ricci.cutlass.folder import read_instances
from ricci.cutlass.registry import Registry
from tests.support.effort import thorough
from tests.support.toolchains import require_cuda_tool, require_program

FLOAT8 = str(Path(__file__).parents[2] / "examples" / "cutlass" / "float8.toml")
SMALL = 'a = "bfloat16"\ntile = "64x64x64"\n'


def files(folder="out"):
    return {str(p.relative_to(folder)): p.read_bytes() for p in Path(folder).rglob("*") if p.is_file()}


def generate(cli, text):
    Path("c.toml").write_text(text)
    return cli.json("cutlass", "generate", "c.toml", "-o", "out")


def test_the_output_is_the_same_in_another_process(cli):
    names = cli.json("cutlass", "generate", FLOAT8, "-o", "out")["instances"]
    command = [sys.executable, "-m", "ricci", "cutlass", "generate", FLOAT8, "-o", "again"]
    subprocess.run(
        command, check=True, env=os.environ | {"PYTHONHASHSEED": "7", "PYTHONPATH": os.pathsep.join(sys.path)}
    )
    made = files()
    assert files("again") == made
    assert {f"kernels/{name}.cu" for name in names} < made.keys() > {"CMakeLists.txt", "ricci_cutlass.h"}
    assert sorted(names) == list(json.loads(made["manifest.json"])["instances"])
    text = made[f"kernels/{names[0]}.cu"].decode()
    for part in ("KernelTmaWarpSpecializedPingpongFP8FastAccum", "cute::Shape<cute::_2, cute::_1, cute::_1>"):
        assert part in text
    assert f"struct {names[0]} :" in text and "SCALING_ROW" in text


def test_only_its_own_stale_files_go_and_unchanged_ones_are_not_touched(cli):
    kept, stale, edited = generate(cli, SMALL + "stages = [2, 3, 4]")["instances"]
    Path("out/kernels/mine.cu").write_text("mine")
    Path(f"out/kernels/{edited}.cu").write_text("edited")
    for name in files():
        os.utime(Path("out", name), ns=(1, 1))
    assert not generate(cli, SMALL + "stages = 2")["changed"].count(f"kernels/{kept}.cu")
    touched = {name for name in files() if Path("out", name).stat().st_mtime_ns != 1}
    assert touched == {"manifest.json", "instances.inc", "instances.cmake"}
    assert {path.stem for path in Path("out/kernels").iterdir()} == {kept, edited, "mine"} - {stale}
    assert generate(cli, SMALL + "stages = 2")["changed"] == []


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("CMakeLists.txt", "mine", "not written by Ricci"),
        ("table.inc", "mine", "not written by Ricci"),
        (
            "manifest.json",
            '{"format": 1, "producer": "ricci 0.1", "files": {}}',
            "not written by `ricci cutlass`",
        ),
        ("manifest.json", '{"kind": "cutlass kernels", "format": 2}', "has format 2"),
        (
            "manifest.json",
            '{"kind": "cutlass kernels", "format": 1, "instances": ["../x"]}',
            "no kernel's name",
        ),
        ("measurements.json", '{"kind": "cutlass measurements", "format": 1}', "is damaged"),
    ],
)
def test_a_folder_with_other_files_is_left_alone(cli, name, content, message):
    Path("out").mkdir()
    Path("out", name).write_text(content)
    assert message in cli.error("cutlass", "generate", FLOAT8, "-o", "out")
    assert files() == {name: content.encode()}


def test_one_failure_does_not_stop_the_rest_and_the_cache_serves_the_next_build(cli, on_host, monkeypatch):
    monkeypatch.setenv("RICCI_CACHE_DIR", "cache")
    first, broken, last = generate(cli, SMALL + "stages = [2, 8, 3]")["instances"]
    with pytest.raises(ricci.Error, match="is not built"):
        ricci.cutlass.load("out")
    outcome = cli("cutlass", "build", "out", "--json")
    assert outcome.status == 1 and f"{broken} did not compile" in outcome.err
    assert set(json.loads(outcome.out)["compiled"]) == set(ricci.cutlass.load("out").names) == {first, last}
    generate(cli, SMALL + "stages = 2")
    with pytest.raises(ricci.Error, match="has changed since"):
        ricci.cutlass.load("out")
    assert cli.json("cutlass", "build", "out")["cached"] == list(ricci.cutlass.load("out").names) == [first]
    assert len(list(Path("out/build").glob("*.o"))) == 1


def test_a_folder_of_format_1_keeps_its_kernels_and_its_measurements(cli):
    """Never regenerate these files."""
    shutil.copytree(Path(__file__).with_name("format_1"), "out")
    (name,), measured = read_instances(Path("out")), Path("out/measurements.json").read_bytes()
    cli.json("cutlass", "generate", "--kernel", name, "-o", "out")
    assert f'BEST("{name}", 8, 16, 4096, 14336, false, false, false)' in Path("out/table.inc").read_text()
    assert Path("out/measurements.json").read_bytes() == measured


@pytest.mark.parametrize(("cores", "gigabytes", "jobs"), [(16, 128, 16), (16, 8, 2), (4, 1, 1)])
def test_jobs_fit_in_memory(monkeypatch, cores, gigabytes, jobs):
    assert building.free_memory() > 1 << 26
    monkeypatch.setattr(building, "cores", lambda: cores)
    monkeypatch.setattr(building, "free_memory", lambda: gigabytes << 30)
    assert building.usual_jobs() == jobs


def test_nvcc_compiles_an_instance(cli, monkeypatch):
    monkeypatch.setenv("CUDACXX", str(require_cuda_tool("nvcc")))
    (name,) = generate(cli, 'a = "e4m3"\ntile = "64x16x128"\nscaling = "row"\nbias = true')["instances"]
    assert not cli.json("cutlass", "build", "out")["failed"]
    assert Registry(Path("out")).names == [name]
    listing = subprocess.check_output(
        [require_cuda_tool("cuobjdump"), "-lelf", "out/build/libricci_cutlass.so"]
    )
    assert b"sm_90a" in listing


@thorough
def test_the_cmake_project_builds(cli):
    generate(cli, 'architecture = "sm_80"\na = "int8"\ntile = "64x64x64"\nscaling = "row"')
    cmake, nvcc = require_program("cmake"), require_cuda_tool("nvcc")
    options = f"-DCMAKE_CUDA_COMPILER={nvcc}", f"-DCMAKE_CUDA_FLAGS=-L{nvcc.parents[1]}/lib"
    subprocess.run(
        [cmake, "-S", "out", "-B", "b", *options, f"-DPython3_EXECUTABLE={sys.executable}"], check=True
    )
    subprocess.run([cmake, "--build", "b"], check=True)
    Path("main.c").write_text(
        '#include "ricci_cutlass.h"\nint main(void) { return ricci_cutlass_count() - 1; }'
    )
    subprocess.run(
        ["gcc", "main.c", "-Iout", "-Lb", "-lricci_cutlass", "-Wl,-rpath,b", "-o", "main"], check=True
    )
    subprocess.run(["./main"], check=True)
