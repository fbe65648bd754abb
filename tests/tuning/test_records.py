import json
import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import ricci
from ricci import cli, targets
from ricci.compilation.pipeline import schedules_of
from ricci.runtime.problem import Problem
from ricci.tuning import records, store

SUM = "y[N] +=! x[N, C]"
FORMAT_1 = Path(__file__).parent / "format_1"
SAMPLE = store.Record(
    "k", "rows", "cpu:x86-64", "a device", [8, 9], [0, 1], {"ahead": 2}, {"ahead": 0}, 1.0, 2.0
)


def made(text=SUM, shape="512, 4096", **changes):
    target = targets.find_target("cpu")
    (schedule,) = schedules_of(Problem.declared(text, [f"x=float32[{shape}]"]).program, target)
    return records.record_of(schedule, target, replace(schedule.default(), **changes), 1.0, 2.0)


def uses_record(text=SUM, shape="512, 4096", dtype="float32"):
    return "ahead=16" in ricci.op(text, [f"x={dtype}[{shape}]"]).explain().kernels[0].parameters


def run(capsys, *words):
    with pytest.raises(SystemExit) as ended:
        cli.main(list(map(str, words)))
    return ended.value.code, *capsys.readouterr()


def test_a_record_serves_its_kernel_at_nearby_sizes_under_any_names():
    store.save([made(ahead=16)])
    assert uses_record() and uses_record("total[R] +=! x[R, K]")
    assert uses_record(shape="700, 3001") and uses_record(shape="N:512, 4096")
    assert not uses_record(shape="512, 100") and not uses_record(dtype="float64")
    assert not uses_record("y[N] max=! x[N, C]") and not uses_record("y[C] +=! x[N, C]")


def test_the_nearest_record_wins():
    store.save([made(ahead=16), made(shape="800, 4096", ahead=2)])
    assert uses_record(shape="550, 4096") and not uses_record(shape="750, 4096")


@pytest.mark.parametrize(
    "change",
    [
        {"schedule": "retired"},
        {"device": "another"},
        {"parameters": {"ahead": 16, "retired": 1}},
        {"parameters": {"ahead": 16, "tile": [10**9, "x"]}},
        {"sizes": [512]},
    ],
)
def test_a_record_that_cannot_serve_is_passed_over_and_kept(change):
    record = replace(made(ahead=16), **change)
    store.save([record])
    assert not uses_record()
    store.save([made("y[N] max=! x[N, C]")])
    assert record.row in [kept.row for kept in store.everything()]


def test_concurrent_writers_lose_nothing():
    script = (
        "import sys; from ricci.tuning.store import Record, save\n"
        "for i in range(20): save([Record(sys.argv[1], 's', 't', 'd', [i], [0], {}, {}, 1.0, 1.0)])"
    )
    writers = [subprocess.Popen([sys.executable, "-W", "error", "-c", script, str(n)]) for n in range(8)]
    assert [writer.wait() for writer in writers] == [0] * 8
    assert len(store.everything()) == 160


def _foreign(path):
    with closing(sqlite3.connect(path)) as database:
        database.execute("CREATE TABLE theirs (a)")


def _newer(path):
    store.save([SAMPLE])
    with closing(sqlite3.connect(path)) as database:
        database.execute("PRAGMA user_version = 2")


@pytest.mark.parametrize("spoil", [lambda path: path.write_text("not a database" * 99), _foreign, _newer])
def test_a_store_that_is_not_understood_is_left_as_it_is(spoil, home):
    home.mkdir()
    spoil(store.path())
    before = store.path().read_bytes()
    with pytest.warns(UserWarning, match="tuning.sqlite"):
        assert ricci.op(SUM)(np.ones((2, 3), np.float32)).tolist() == [3, 3]
        store.save([made(ahead=16)])
        assert uses_record()
    assert store.path().read_bytes() == before


def test_export_and_import_merge_and_keep_the_faster(tmp_path, monkeypatch, capsys):
    file, other = tmp_path / "my récords.json", replace(SAMPLE, kernel="other")
    store.save([SAMPLE, other])
    assert run(capsys, "cache", "export", file)[0] == 0
    monkeypatch.setenv("RICCI_HOME", str(tmp_path / "elsewhere"))
    faster, own = replace(SAMPLE, seconds=0.5), replace(SAMPLE, kernel="own")
    store.save([faster, own, replace(other, seconds=3.0)])
    assert json.loads(run(capsys, "cache", "import", file, "--json")[1]) == {"read": 2, "taken": 1}
    assert store.everything() == [faster, other, own]
    run(capsys, "cache", "export", file)
    assert store.read_file(file) == [faster, other, own]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_an_export_reads_as_windows_saves_it(encoding, tmp_path):
    store.write_file(file := tmp_path / "records.json", [SAMPLE])
    file.write_text(file.read_text().replace("\n", "\r\n"), encoding)
    assert store.read_file(file) == [SAMPLE]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"version": 1', '"version": 2', "Upgrade"),
        ('"seconds": 1.0', '"seconds": "fast"', "record 1"),
        ('"seconds": 1.0', '"seconds": NaN', "record 1"),
        ('"version": 1', '"version": "1"', "whole number"),
        ('"seconds": 1.0', '"seconds": true', "record 1"),
        ('"k"', r'"\ud800"', "record 1"),
        ('"kernel"', '"colonel"', "record 1"),
        ("ricci tuning", "other", "not written by"),
        ("]\n}", "", "line"),
    ],
)
def test_a_bad_file_is_neither_imported_nor_overwritten(old, new, cause, tmp_path, capsys):
    store.write_file(file := tmp_path / "records.json", [SAMPLE])
    file.write_text(damaged := file.read_text().replace(old, new))
    for verb in ("import", "export"):
        status, _, complaint = run(capsys, "cache", verb, file)
        assert status == 1 and cause in complaint
    assert (store.everything(), file.read_text()) == ([], damaged)


def test_an_export_follows_a_link_and_replaces_only_files(tmp_path):
    (link := tmp_path / "link").symlink_to(file := tmp_path / "records.json")
    store.write_file(link, [SAMPLE])
    assert link.is_symlink() and store.read_file(file) == [SAMPLE]
    os.mkfifo(pipe := tmp_path / "pipe")
    with pytest.raises(ricci.Error, match="not a regular file"):
        store.write_file(pipe, [SAMPLE])


def test_clearing_the_cache_leaves_the_records(home, monkeypatch, capsys):
    monkeypatch.setenv("RICCI_CACHE_DIR", str(home))
    store.save([SAMPLE])
    assert run(capsys, "cache", "clear")[0] == 0
    assert store.everything() == [SAMPLE]


def test_format_1_opens_whole(home):
    """These two files must never be made again."""
    home.mkdir()
    shutil.copy(FORMAT_1 / "tuning.sqlite", home)
    assert store.everything() == store.read_file(FORMAT_1 / "records.json") == [SAMPLE]


@pytest.mark.parametrize(
    ("name", "rows", "newer", "older"),
    [("cuda:sm_90a", 512, "slices", 1), ("cpu", 8, "packs_right", True)],
)
def test_a_record_from_before_a_parameter_gives_the_kernel_that_was_timed(name, rows, newer, older):
    target = targets.find_target(name)
    problem = Problem.declared(
        "c[M, N] +=! a[M, K] * b[K, N]", [f"a=float32[{rows}, 512]", "b=float32[512, 512]"]
    )
    (schedule,) = schedules_of(problem.program, target)
    timed = replace(schedule.default(), depth=16, **{newer: older})
    record = records.record_of(schedule, target, timed, 1.0, 2.0)
    del record.parameters[newer], record.default[newer]
    store.save([record])
    assert getattr(schedule.default(), newer) != older
    assert records.recorded(schedule, target) == timed
