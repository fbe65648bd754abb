"""`ricci.load` calls a packaged op as the op is called."""

import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ricci
from ricci.errors import ArgumentError, ArgumentTypeError, RangeError, StorageError, TargetError
from ricci.targets.cpu import compiler
from tests.support.packages import HERE, loaded

TEXT = "top[N] >=! x[N, C]; y[N, C] = (x[N, C] - top[N]) * scale"
X = np.random.default_rng(0).standard_normal((9, 12), np.float32)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    op = ricci.op(TEXT, ["x=float32[N:64, 12]", "scale=float32"], outputs=["y", "top"])
    return ricci.package(op, tmp_path_factory.mktemp("load") / "m.ricci", targets=[HERE])


def check(results, x, scale):
    top = x.max(1, initial=-np.inf)
    assert isinstance(results, tuple)
    np.testing.assert_array_equal(results[1], top)
    np.testing.assert_allclose(results[0], (x - top[:, None]) * scale, rtol=1e-6)


def test_any_size_any_strides_and_arguments_by_name(path):
    shifted = ricci.load(path)
    odd = np.empty(X.size + 1, np.float32)[1:].reshape(X.shape)
    odd[...] = X
    for x in (X, odd, X[:0], X[:1], np.tile(X, (500, 1)), X[::-2], np.asfortranarray(X), X.astype(">f4")):
        for scale in (2.5, -0.5, 3, np.float32(2)):
            check(shifted(x, scale), x, scale)
    check(shifted(scale=2.0, x=X), X, 2)
    assert shifted.target == HERE
    assert (
        repr(shifted)
        == "<ricci package m(x=float32[N, 12], scale=float32) -> y=float32[N, 12], top=float32[N]>"
    )


@pytest.mark.parametrize(
    ("args", "named", "kind", "words"),
    [
        ((X,), {}, ArgumentTypeError, "`scale` is missing"),
        ((X, 1.0, 2), {}, ArgumentTypeError, "too many"),
        ((X, 1.0), {"x": X}, ArgumentTypeError, "given twice"),
        ((X,), {"scal": 1.0}, ArgumentTypeError, "`scal` is unknown"),
        ((X, "1"), {}, ArgumentTypeError, "takes a number"),
        ((X, 2**70), {}, ArgumentTypeError, "int64"),
        ((X.tolist(), 1.0), {}, ArgumentTypeError, "not list"),
        ((X.astype(np.float64), 1.0), {}, ArgumentTypeError, "float64"),
        ((X.astype(np.complex64), 1.0), {}, ArgumentTypeError, "complex64"),
        ((np.ma.array(X), 1.0), {}, ArgumentTypeError, "masked"),
        ((X[:, :5], 1.0), {}, ArgumentError, r"float32\[N, 12\]"),
        ((X[0], 1.0), {}, ArgumentError, r"float32\[N, 12\]"),
    ],
)
def test_bad_arguments_are_named(path, args, named, kind, words):
    shifted = ricci.load(path)
    shifted(X, 1.0)
    with pytest.raises(kind, match=words):
        shifted(*args, **named)


@pytest.mark.parametrize(("wrong", "words"), [(3, "not int"), ("", "no path"), ("w\0x", "no path")])
def test_what_is_no_path_is_refused(path, tmp_path, monkeypatch, wrong, words):
    monkeypatch.chdir(tmp_path)
    for use in (ricci.load, lambda given: ricci.load(path, weights=given), ricci.load(path).save):
        with pytest.raises(ricci.Error, match=words):
            use(wrong)
    assert not os.listdir()


def test_pickling_is_refused_with_advice(path):
    with pytest.raises(ArgumentTypeError, match=r"Call `ricci\.load` again"):
        pickle.dumps(ricci.load(path))


def test_a_float_for_an_integer_is_named(tmp_path):
    scaled = loaded(ricci.op("y[N] = x[N] * k"), tmp_path, (X[0], 2))
    with pytest.raises(ArgumentTypeError, match=r"`k` is the float 2\.5, but is declared int32"):
        scaled(X[0], 2.5)


def test_threads_share_one_package(path):
    shifted = ricci.load(path)
    with ThreadPoolExecutor(4) as threads:
        for scale, results in enumerate(threads.map(lambda scale: shifted(X + scale, scale), range(200))):
            check(results, X + scale, scale)


def test_it_needs_no_compiler_no_torch_and_no_folder_to_write_in(path, tmp_path):
    script = (
        "import sys, numpy, ricci\n"
        "print(ricci.load(sys.argv[1])(numpy.eye(12, dtype='f'), 2.0)[0].sum())\n"
        "print(*(name for name in sys.modules if name.startswith(('torch', 'ricci.schedules', 'cuda'))))"
    )
    nowhere = dict.fromkeys(["PATH", "CC", "TMPDIR", "RICCI_CACHE_DIR", "HOME"], str(tmp_path / "absent"))
    output = subprocess.check_output(
        [sys.executable, "-c", script, path], env=os.environ | nowhere, text=True
    )
    assert output.split() == ["-264.0"] and not os.listdir(tmp_path)


def test_a_target_that_it_lacks_is_refused_with_those_that_it_has(path):
    with pytest.raises(TargetError, match=f"for `cuda` fits this machine.*It holds {HERE}"):
        ricci.load(path, target="cuda")
    with pytest.raises(ArgumentError, match="not 'gpu'"):
        ricci.load(path, target="gpu")


def test_an_input_is_updated_in_place_and_a_fault_is_raised(tmp_path):
    op = ricci.op("t[i[N]] +=. v[N]", ["t=float32[4]", "i=int64[3]", "v=float32[3]"])
    add, memory, places = loaded(op, tmp_path), np.arange(8, dtype=np.float32), np.array([3, 0, 3])
    table = memory[::2]
    assert add(table, places, np.float32([1, 2, 4])) is table
    np.testing.assert_array_equal(memory, [2, 1, 2, 3, 4, 5, 11, 7])
    add(memory[:4], np.array([1, 2, 3]), memory[:3])  # it reads the old values
    np.testing.assert_array_equal(memory[:4], [2, 3, 3, 5])
    with pytest.raises(RangeError):
        add(table, places + 1, memory[:3])
    table.flags.writeable = False
    with pytest.raises(ArgumentError, match="read-only"):
        add(table, places, memory[:3])


def test_torch_in_torch_out(path):
    torch = pytest.importorskip("torch")
    shifted, x = ricci.load(path), torch.from_numpy(X.T.copy()).T
    for given in (x, x.contiguous(), x.contiguous()):
        results = shifted(given, 2.0)
        check(tuple(result.numpy() for result in results), X, 2)
    with torch.no_grad():
        shifted(given.requires_grad_(), 2.0)
    with pytest.raises(ricci.Error, match="no backward pass"):
        shifted(given, 2.0)


def test_what_cannot_be_packaged_is_refused_before_the_work(tmp_path):
    op = ricci.op("y[N] = x[N]")
    with pytest.raises(ArgumentTypeError, match="not a str"):
        ricci.package("y[N] = x[N]", tmp_path / "m.ricci", targets=["cpu"])
    with pytest.raises(ArgumentTypeError, match="example_inputs"):
        ricci.package(op, tmp_path / "m.ricci", targets=["cpu"])
    for path in (tmp_path, tmp_path / "absent" / "m.ricci"):
        with pytest.raises(StorageError, match="cannot write"):
            ricci.package(op, path, targets=["cpu"])
    assert not os.listdir(tmp_path)


def test_cached_objects_are_not_reused_once_the_compiler_is_run_otherwise(path, tmp_path, monkeypatch):
    made, output = [], compiler.Compiler.output
    monkeypatch.setattr(compiler.Compiler, "output", lambda *args: made.extend(args[1]) or output(*args))
    op = ricci.op(TEXT, ["x=float32[N:64, 12]", "scale=float32"], outputs=["y", "top"])
    ricci.package(op, tmp_path / "m.ricci", targets=[HERE])
    assert "-c" not in made
    monkeypatch.setattr(compiler, "GCC_FLAG", f"-DANOTHER={os.urandom(4).hex()}")
    check(ricci.load(ricci.package(op, tmp_path / "m.ricci", targets=[HERE]))(X, 2.0), X, 2)
    assert "-c" in made
