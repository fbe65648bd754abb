"""Whatever happens to the cache costs only time."""

import os
import stat

import numpy as np
import pytest

import ricci
from ricci import cache, targets
from tests.runtime.processes import output_of, start
from tests.support.effort import usually

posix = pytest.mark.skipif(os.name != "posix", reason="it needs owners and modes")

DAMAGES = {
    "emptied": lambda path: path.write_bytes(b""),
    "halved": lambda path: path.write_bytes(path.read_bytes()[: path.stat().st_size // 2]),
    "changed": lambda path: path.write_bytes(path.read_bytes()[:-1] + b"?"),
    "deleted": lambda path: path.unlink(),
}
PROGRAM = """
import numpy, ricci
ricci.op("y[N] +=! x[N, C]", name="row_sums").save()
print(ricci.ops.row_sums(numpy.arange(6).reshape(2, 3)))
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("RICCI_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("RICCI_HOME", str(tmp_path / "home"))
    return tmp_path / "cache"


@pytest.fixture
def row_sums(compiled_target, monkeypatch):
    def on_a_new_device():
        monkeypatch.setattr(targets, "_devices", {})  # one that is open keeps the kernels it has loaded
        return ricci.op("y[N] +=! x[N, C]", target=compiled_target)(np.arange(6).reshape(2, 3)).tolist()

    return on_a_new_device


def test_an_entry_is_built_once_for_each_key(folder):
    assert cache.cached(["ab", "c"], lambda: b"first") == b"first"
    assert cache.cached(["ab", "c"], lambda: b"again") == b"first"
    assert cache.cached(["a", "bc"], lambda: b"other") == b"other"


@pytest.mark.parametrize("damage", DAMAGES)
def test_a_damaged_entry_is_built_again_and_mended(damage, folder):
    cache.cached(["key"], lambda: b"old" * 100)
    DAMAGES[damage](*cache.entries())
    assert cache.cached(["key"], lambda: b"new") == b"new"
    assert cache.cached(["key"], lambda: b"newer") == b"new"


def test_an_entry_under_another_name_is_not_believed(folder):
    for key in "ab":
        cache.cached([key], key.encode)
    first, second = cache.entries()
    second.write_bytes(first.read_bytes())
    assert [cache.cached([key], key.encode) for key in "ab"] == [b"a", b"b"]


def test_a_write_that_fails_leaves_nothing(folder, monkeypatch):
    def refuse(*paths):
        raise OSError("no space left")

    monkeypatch.setattr("os.replace", refuse)
    assert cache.cached(["key"], lambda: b"built") == b"built"
    assert not list(folder.iterdir())


def test_only_its_own_files_are_listed(folder):
    cache.cached(["key"], lambda: b"built")
    (folder / "notes.kernel").touch()
    assert len(cache.entries()) == 1


def test_kernels_survive_damage(row_sums, folder):
    assert row_sums() == [3, 12]
    for damage in ("emptied", "halved", "deleted"):
        assert cache.entries()
        for path in cache.entries():
            DAMAGES[damage](path)
        assert row_sums() == [3, 12]


def test_a_later_process_compiles_nothing(folder):
    stamps = []
    for _ in range(2):
        assert output_of(start(PROGRAM)) == "[ 3 12]"
        stamps.append({path: (path.stat().st_ino, path.stat().st_mtime_ns) for path in cache.entries()})
    assert stamps[0] == stamps[1] != {}


@pytest.mark.parametrize("count", usually(5, among=[5, 16]))
def test_processes_share_an_empty_cache(count, folder):
    processes = [start(PROGRAM) for _ in range(count)]
    assert [output_of(process) for process in processes] == ["[ 3 12]"] * count
    assert {path.suffix for path in folder.iterdir()} == {".kernel"}


def test_the_entries_that_were_used_longest_ago_make_room(folder, monkeypatch):
    monkeypatch.setattr(cache, "MOST_BYTES", 1 << 20)
    cache.put(["used"], b"used")
    (used,) = cache.entries()
    cache.put(["unused"], b"unused")
    (folder / "notes").write_bytes(bytes(2 << 20))
    for number in range(300):
        cache.put([str(number)], bytes(10_000))
        entries = cache.entries()
        assert sum(status.st_size for status in entries.values()) <= cache.MOST_BYTES
        for path, status in entries.items() if number % 30 == 0 else ():  # a day passes
            os.utime(path, (0, status.st_mtime - 86_400))
        assert cache.get(["used"])
    assert used.exists() and (folder / "notes").exists() and cache.get(["299"]) and len(entries) > 50
    assert not cache.get(["unused"])
    assert cache.cached(["huge"], lambda: bytes(1 << 20)) and cache.entries().keys() == entries.keys()


@posix
def test_new_folders_and_files_are_private_whatever_the_mask(tmp_path, monkeypatch):
    monkeypatch.setenv("RICCI_CACHE_DIR", str(tmp_path / "deep" / "cache"))
    monkeypatch.setenv("RICCI_HOME", str(tmp_path / "home"))
    mask = os.umask(0)
    try:
        cache.put(["key"], b"built")
        ricci.op("y[N] = x[N]", name="private").save()
    finally:
        os.umask(mask)
    assert (
        sorted(stat.S_IMODE(path.stat().st_mode) for path in tmp_path.rglob("*")) == [0o600] * 2 + [0o700] * 4
    )


@posix
@pytest.mark.parametrize("exposure", ["group", "everyone", "owner"])
def test_an_entry_that_another_user_could_have_written_is_not_believed(exposure, folder, monkeypatch):
    cache.put(["key"], b"theirs")
    (path,) = cache.entries()
    with monkeypatch.context() as patch:
        if exposure != "owner":
            path.chmod(0o620 if exposure == "group" else 0o602)
        elif os.geteuid() == 0:
            os.chown(path, 1234, -1)
        else:
            patch.setattr(os, "geteuid", lambda: path.stat().st_uid + 1)
        with pytest.warns(UserWarning, match="other users can write"):
            assert cache.cached(["key"], lambda: b"mine") == b"mine"
    assert cache.get(["key"]) == b"mine"


@pytest.mark.parametrize("obstacle", ["permissions", "a file"])  # permissions do not stop root
def test_a_cache_that_cannot_be_written(obstacle, row_sums, folder):
    folder.mkdir(0o500) if obstacle == "permissions" else folder.touch()
    assert row_sums() == [3, 12]
