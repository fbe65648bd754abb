import io
import os
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import ricci

COPY = "y[N, C] = x[N, C]"
TWO_RESULTS = ["run", "m[N] >=! x[N, C]; s[N] +=! x[N, C]", "-i", "x=x.npy", "--outputs", "m, s"]
PROGRAM = "# Größe\nt[N, C] = x[N, C] * 2\ny[N] +=! t[N, C]\n"
X = np.arange(6, dtype=np.float32).reshape(2, 3)


@pytest.mark.parametrize(
    "content",
    [
        PROGRAM.encode(),
        PROGRAM.encode("utf-8-sig"),
        PROGRAM.encode("utf-16"),
        PROGRAM.encode("cp1252"),
        PROGRAM.replace("\n", "\r\n").encode(),
        PROGRAM.replace("\n", "\r").encode(),
    ],
    ids=["plain", "bom", "utf-16", "cp1252", "crlf", "cr"],
)
@pytest.mark.parametrize("place", ["my program [v=2].txt", "-"])
def test_program_from_a_file_or_standard_input(cli, monkeypatch, content, place):
    np.save("x.npy", X)
    if place == "-":
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content)))
    else:
        Path(place).write_bytes(content)
    cli.json("run", place, "-i", "x=x.npy", "-o", "y.npy")
    assert np.load("y.npy").tolist() == [6, 24]


def test_unreadable_program(cli):
    np.save("x.npy", X)
    Path("empty").touch()
    assert "cannot read the program file `absent.txt`" in cli.error("run", "absent.txt")
    assert "cannot read the program file `.`" in cli.error("run", ".")
    assert "not UTF-8 text" in cli.error("run", "x.npy")
    assert "empty" in cli.error("run", "empty")


def test_program_longer_than_any_file_name(cli):
    assert cli("explain", f"{COPY} # {'long ' * 2000}", "-i", "x=float32[2, 3]").status == 0


@pytest.mark.parametrize("array", [X, np.asfortranarray(X), X.astype(">f4"), X.astype(">i8"), X > 2, X[:0]])
def test_array_file_keeps_its_values(cli, array):
    np.save("my data [1].npy", array)
    cli.json("run", COPY, "-i", "x=my data [1].npy", "-o", "my result")
    result = np.load("my result")
    assert result.dtype.name == array.dtype.name
    np.testing.assert_array_equal(result, array)


def test_rank_zero_file(cli):
    np.save("x.npy", np.float32(3))
    cli.json("run", "y[] = x[] * 2", "-i", "x=x.npy", "-o", "y.npy", "--check")
    assert np.load("y.npy").tolist() == 6


def test_bfloat16(cli):
    np.save("raw.npy", X.astype(ml_dtypes.bfloat16))
    assert "x=bfloat16:raw.npy" in cli.error("run", COPY, "-i", "x=raw.npy")
    for source in ("raw.npy", "y.npy"):
        report = cli.json("run", COPY, "-i", f"x=bfloat16:{source}", "-o", "y.npy")
        assert (report["outputs"], report["saved"][0]["dtype"]) == (["y=bfloat16[2, 3]"], "float32")
        np.testing.assert_array_equal(np.load("y.npy"), X, strict=True)


def test_conversion_to_an_integer_loses_nothing(cli):
    np.save("x.npy", np.array([[1, 300]], np.uint16))
    assert "x=int64:x.npy" in cli.error("run", COPY, "-i", "x=x.npy")
    assert "not all of its values fit int8" in cli.error("run", COPY, "-i", "x=int8:x.npy")
    assert cli.json("run", COPY, "-i", "x=int16:x.npy")["outputs"] == ["y=int16[1, 2]"]


class _MakesAFolderWhenUnpickled:
    def __reduce__(self):
        return os.mkdir, ("unpickled",)


def test_objects_are_never_unpickled(cli):
    np.save("x.npy", np.array([_MakesAFolderWhenUnpickled()]), allow_pickle=True)
    assert "Object arrays" in cli.error("run", COPY, "-i", "x=x.npy")
    assert not Path("unpickled").exists()


def test_unreadable_array_files(cli):
    np.savez("x.npz", x=X)
    np.save("complex.npy", X * 1j)
    np.save("x.npy", X)
    whole = Path("x.npy").read_bytes()
    damaged = {"short.npy": whole[:-4], "header.npy": whole.replace(b"}", b"("), "empty.npy": b""}
    for name, content in {**damaged, "x.csv": b"1,2\n"}.items():
        Path(name).write_bytes(content)
    causes = {"x.npz": "zip archive", "complex.npy": "complex64", "x.csv": "not a .npy file"}
    for name in [*causes, *damaged, "absent.npy", "."]:
        message = cli.error("run", COPY, "-i", f"x={name}")
        assert f"`{name}`" in message
        assert causes.get(name, "cannot read `x`") in message


@pytest.mark.parametrize("files", [["m.npy", "s.npy"], ["s=s.npy", "m=m.npy"]])
def test_several_outputs(cli, files):
    np.save("x.npy", X)
    cli.json(*TWO_RESULTS, "-o", files[0], "-o", files[1])
    assert (np.load("m.npy").tolist(), np.load("s.npy").tolist()) == ([2, 5], [3, 12])
    assert sorted(os.listdir()) == ["m.npy", "s.npy", "x.npy"]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (["a.npy"], "one `-o` for each"),
        (["a.npy", "./a.npy"], "repeats"),
        (["m=a.npy", "m=b.npy"], "repeats"),
        (["z=a.npy"], "not among the outputs"),
        (["m=absent/a.npy"], "cannot write"),
        (["m=absent/"], "name of a file"),
        (["m=."], "not a regular file"),
    ],
)
def test_bad_destination_is_refused_before_compiling(cli, monkeypatch, files, message):
    np.save("x.npy", X)
    monkeypatch.setattr(ricci, "op", lambda *args, **options: pytest.fail("the work began"))
    assert message in cli.error(*TWO_RESULTS, *(word for file in files for word in ("-o", file)))
    assert os.listdir() == ["x.npy"]


def test_failed_save_keeps_the_old_file(cli, monkeypatch):
    def fill_the_disk(file, *args, **options):
        file.write(b"part")
        raise OSError(28, "No space left on device")

    Path("y.npy").write_text("old")
    monkeypatch.setattr(np, "save", fill_the_disk)
    assert "No space left" in cli.error("run", COPY, "-i", "x=float32[2, 3]", "-o", "y.npy")
    assert (os.listdir(), Path("y.npy").read_text()) == (["y.npy"], "old")
