"""A process is killed, or its disk fills: what was stored stays, and the next run is right."""

import os
import signal
import sys
import tempfile

import numpy as np
import pytest

import ricci
from ricci import cache, leftovers
from ricci.aot import archive, destinations
from ricci.targets.cpu.compiler import GCC_FLAG, find_compiler
from ricci.tuning import store
from tests.runtime.processes import output_of, start
from tests.support.effort import usually
from tests.support.homes import forget_ops, home  # noqa: F401
from tests.support.toolchains import require_program

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it needs Linux's signals and limits")

X = np.ones((64, 300), np.float32)
RECORD = store.Record("kernel", "rows", "cpu", "", [1], [1], {}, {}, 1.0, 2.0)
_START = """
import os, signal, sys, numpy, ricci
x, made = numpy.ones((64, 300), "float32"), ricci.op("y[N] +=! 2 * x[N, C]", name="kept")

def die_at(event, text, count=1):
    seen = []
    def watch(name, arguments):
        if name == event and text in str(arguments) and (seen.append(1) or len(seen) == count):
            os.kill(os.getpid(), signal.SIGKILL)
    sys.addaudithook(watch)
"""
_PACKAGE = 'ricci.package(made, "made.ricci", targets=["cpu:x86-64"], example_inputs=[x])'
KILLS = {
    "compiling": 'die_at("subprocess.Popen", "kernel.so"); made(x)',
    "caching": 'die_at("os.rename", ".kernel"); made(x)',
    "loading": 'die_at("ctypes.dlopen", "kernel.so"); made(x)',
    "saving": 'die_at("os.rename", ".json"); made.save()',
    "tuning": 'die_at("subprocess.Popen", "serve", 2); made.tune(x, trials=3)',
    "recording": """
from ricci.tuning import store
with store._transaction(writing=True) as database:
    database.execute("PRAGMA cache_size = 1")  # so that the file itself is changed
    database.execute("UPDATE records SET kernel = zeroblob(100000)")
    os.kill(os.getpid(), signal.SIGKILL)
""",
    "linking": f'die_at("subprocess.Popen", "-soname"); {_PACKAGE}',
    "packaging": f'die_at("os.rename", "made.ricci"); {_PACKAGE}',
}


@pytest.fixture(autouse=True)
def folders(tmp_path, monkeypatch):
    (tmp_path / "tmp").mkdir()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("RICCI_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("TMPDIR", str(tmp_path / "tmp"))
    monkeypatch.setattr(tempfile, "tempdir", None)


def kill(code):
    process = start(_START + code)
    errors = process.communicate(timeout=600)[1]
    assert process.returncode == -signal.SIGKILL, errors


def store_some():
    ricci.op("y[N] +=! x[N, C]", name="kept").save()
    store.save([RECORD])


def check_stored():
    forget_ops()
    assert "2 *" not in ricci.ops.kept._definition and store.everything() == [RECORD]


@pytest.mark.parametrize("moment", usually("saving", "recording", among=KILLS))
def test_a_kill(moment, tmp_path):
    store_some()
    (tmp_path / "made.ricci").write_text("earlier")
    kill(KILLS[moment])
    check_stored()
    assert (tmp_path / "made.ricci").read_text() == "earlier"
    again = "print(made.save()(x)[0], ricci.ops.kept(x)[0])"
    if moment in ("linking", "packaging"):
        again = f"print(made(x)[0], ricci.load({_PACKAGE})(x)[0])"
    assert output_of(start(_START + again)) == "600.0 600.0"
    assert not list(tmp_path.rglob("*partial*"))


@pytest.mark.parametrize("end, status", [("kill -KILL $$", -9), ("exit 137", 137)])
def test_a_compiler_that_is_killed_as_it_gives_its_version(end, status, tmp_path, monkeypatch):
    wrapper = tmp_path / "wrapper"
    wrapper.write_text(f"""#!/bin/sh
[ -e killed ] || {{ touch killed; {end}; }}
echo "$@" > arguments
exec {require_program("gcc")} "$@"
""")
    wrapper.chmod(0o700)
    monkeypatch.setenv("CC", str(wrapper))
    with pytest.raises(ricci.Error, match=f"exit status was {status}"):
        find_compiler().library("int f;", [])
    assert find_compiler().library("int f;", []).startswith(b"\x7fELF")
    assert GCC_FLAG in (tmp_path / "arguments").read_text()


def test_a_kill_between_the_files_of_a_folder(tmp_path):
    def members(content):
        files = {name: archive.Member(content) for name in ("a.c", "inner/b.c", "c.c")}
        return archive.with_manifest({"producer": "ricci 0"}, files)

    destinations.write_folder(tmp_path / "project", members(b"first"))
    kill(f"""
from pathlib import Path
from ricci.aot.destinations import Member, write_folder
die_at("os.rename", "project", 2)
write_folder(Path("project"), {members(b"second")})
""")
    destinations.write_folder(tmp_path / "project", members(b"third"))
    assert [path.read_text() for path in tmp_path.rglob("*.c")] == ["third"] * 3
    assert not list(tmp_path.rglob("*partial*"))


def test_files_in_use_are_not_swept(tmp_path):
    mine, foreign = leftovers.new_name(), ".00000000-999999999-{}.ricci-partial"
    for name, age in {mine: 1e6, foreign.format("new"): 0, foreign.format("old"): 1e6, "notes": 1e6}.items():
        (path := tmp_path / "tmp" / name).touch()
        os.utime(path, (0, path.stat().st_mtime - age))
    leftovers.sweep(tmp_path / "tmp")
    assert set(os.listdir(tmp_path / "tmp")) == {mine, foreign.format("new"), "notes"}


def test_a_disk_that_fills_and_is_freed(tmp_path):
    store_some()
    code = """
import resource, warnings
from ricci.targets.cpu.compiler import find_compiler
from ricci.tuning import store
records = [store.Record("other", "rows", "cpu", "", [], [], {}, {}, 1, 2)]
room = resource.getrlimit(resource.RLIMIT_FSIZE)
resource.setrlimit(resource.RLIMIT_FSIZE, (10, room[1]))
for work in (lambda: made(x), made.save, lambda: store.merge(records)):
    try:
        work()
    except ricci.Error as error:
        print(type(error).__name__, "Move it aside" in str(error))
resource.setrlimit(resource.RLIMIT_FSIZE, room)
print(made(x)[0], find_compiler().has_openmp)
"""
    *errors, after = output_of(start(_START + code, CC="gcc", PYTHONDONTWRITEBYTECODE="1")).splitlines()
    assert errors == ["TargetError False", "StorageError False", "StorageError False"]
    assert after == "600.0 True" and not list(tmp_path.rglob("*partial*"))
    check_stored()


def test_cached_kernels_need_no_temporary_folder(tmp_path, monkeypatch):
    for is_cached in (False, True):
        monkeypatch.setattr("ricci.targets._devices", {})
        monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / ("absent" if is_cached else "tmp")))
        assert [ricci.op(f"y[N] = x[N] * {factor}")(X[0])[0] for factor in (3, 5, 7)] == [3, 5, 7]
        assert len(cache.entries()) >= 3
