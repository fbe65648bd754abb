"""`op.save()` and `ricci.ops`."""

import codecs
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

import ricci
from ricci.errors import StorageError
from tests.runtime.processes import output_of, start
from tests.support.homes import home  # noqa: F401

FROZEN = Path(__file__).parent / "format_1"
X = np.arange(6, dtype=np.float32).reshape(2, 3)


def folder():
    return Path(os.environ["RICCI_HOME"], "ops")


def scaling(factor, name="scaled"):
    return ricci.op(f"y[N, C] = x[N, C] * {factor}", name=name, target="reference")


def test_a_later_process_finds_a_saved_op():
    ricci.op("s[N] +=! x[N, C] * g", constants={"g": 3}, target="reference").save()
    assert output_of(start("import numpy, ricci; print(ricci.ops.s(numpy.ones((2, 4))))")) == "[12. 12.]"


def test_saving_again_replaces_the_op():
    for factor in (2, 3):
        scaling(factor).save()
        np.testing.assert_array_equal(ricci.ops.scaled(X), X * factor)
    assert ricci.ops.scaled is ricci.ops.scaled
    assert [path.name for path in folder().iterdir()] == ["op-scaled.json"]


def test_names_that_differ_in_case_have_files_that_differ_in_more():
    scaling(2, "relu").save(), scaling(3, "ReLU").save()
    assert (ricci.ops.relu(X)[0, 1], ricci.ops.ReLU(X)[0, 1]) == (2, 3)
    assert len({path.name.lower() for path in folder().iterdir()}) == 2
    assert {"relu", "ReLU", "gemm_f32"} <= set(dir(ricci.ops))


def test_a_saved_op_hides_a_built_in_one():
    assert "gemm_f32(a, b)" in repr(ricci.ops.gemm_f32)
    scaling(2, "gemm_f32").save()
    np.testing.assert_array_equal(ricci.ops.gemm_f32(X), 2 * X)


def test_an_unknown_name():
    with pytest.raises(ricci.Error, match=r"`gem_f32`\. Did you mean `gemm_f32`"):
        _ = ricci.ops.gem_f32
    assert not any(hasattr(ricci.ops, name) for name in ("nothing", "../x", "__wrapped__"))


@pytest.mark.parametrize("name", ["../up", "a b", "_private", "2x", "x" * 101, "é"])
def test_a_name_must_suit_an_attribute_and_a_file(name):
    with pytest.raises(ricci.Error, match="cannot be saved as"):
        scaling(2, name).save()
    assert not folder().exists()


def test_a_gradient_is_not_saved():
    with pytest.raises(ricci.Error, match="derived from another op"):
        scaling(2).grad().save()


def test_a_failed_save_leaves_the_old_op(monkeypatch):
    def refuse(*_):
        raise OSError(28, "No space left on device")

    scaling(2).save()
    monkeypatch.setattr(os, "replace", refuse)
    with pytest.raises(StorageError, match="No space left"):
        scaling(3).save()
    assert len(list(folder().iterdir())) == 1
    np.testing.assert_array_equal(ricci.ops.scaled(X), 2 * X)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("mark, newline", [(b"", b"\n"), (codecs.BOM_UTF8, b"\r\n")])
def test_format_1_opens(mark, newline):
    for path in shutil.copytree(FROZEN / "ops", folder()).iterdir():
        path.write_bytes(mark + newline.join(path.read_bytes().splitlines()))
    total, shares = ricci.ops.RowShares(X, 1.0)
    np.testing.assert_allclose(total, 2 * X.sum(1))
    np.testing.assert_allclose(shares, X / (2 * X.sum(1, keepdims=True) + 1), rtol=1e-6)
    np.testing.assert_array_equal(ricci.ops.halved(np.array([7, -7], np.int32)), [3, -4])


@pytest.mark.parametrize(
    "content, message",
    [
        (b"", "is damaged"),
        (b"\xff\xfe\xfd", "is damaged"),
        (b"[" * 100_000, "is damaged"),
        (b"[1]", "lacks `format`"),
        (b'{"format": 1}', "lacks `ir`"),
        (b'{"format": 1, "ir": 7}', "damaged.*not int"),
        (b'{"format": 1, "ir": "y[N] = x[N]", "outputs": [[]], "constants": {}}', "is damaged"),
        (b'{"format": 2}', "format 2, which needs a newer Ricci"),
    ],
    ids=range(8),
)
def test_a_file_that_cannot_be_used_is_named(content, message):
    folder().mkdir(parents=True)
    (folder() / "op-bad.json").write_bytes(content)
    with pytest.raises(StorageError, match=f"op-bad.json.*{message}"):
        _ = ricci.ops.bad


def test_saving_a_built_in_op_keeps_both_its_forms():
    ricci.ops.rmsnorm_f32.save()
    x = np.ones(2, np.float32)
    np.testing.assert_allclose(ricci.ops.rmsnorm_f32(x, np.float32([8]), x, 0.5), 0.5, rtol=1e-4)
