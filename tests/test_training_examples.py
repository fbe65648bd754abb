"""The examples read IDX files as people keep them, follow eager training, and learn."""

import copy
import gzip
import struct

import numpy as np
import pytest

torch = pytest.importorskip("torch")

import ricci  # noqa: E402
from examples import mnist, resnet  # noqa: E402
from tests.pytorch.backend.compiled import DEVICES  # noqa: E402
from tests.support.effort import thorough  # noqa: E402
from tests.support.toolchains import missing_toolchain  # noqa: E402

_IMAGES = (np.arange(20 * 4 * 3) % 251).astype(np.uint8).reshape(20, 4, 3)
_LABELS = np.arange(20, dtype=np.uint8) % 3


def _idx(array):
    return struct.pack(f">4B{array.ndim}I", 0, 0, 8, array.ndim, *array.shape) + array.tobytes()


def _write(folder, name=str, pack=bytes):
    for part in mnist.PARTS:
        (path := folder / name(part)).parent.mkdir(exist_ok=True)
        path.write_bytes(pack(_idx(_IMAGES if "images" in part else _LABELS)))
    return folder


@pytest.fixture(scope="module")
def fashion():
    if not mnist.DEBIAN.is_dir():
        missing_toolchain("dataset-fashion-mnist is not installed")
    return mnist.DEBIAN


@pytest.mark.parametrize(
    ("name", "pack"),
    [
        ("{}.gz".format, gzip.compress),
        ("{}.gz".format, bytes),
        (str.upper, gzip.compress),
        (lambda part: part.replace("-idx", ".idx"), bytes),
        ("{0}/{0}".format, bytes),
        ("raw/{}".format, bytes),
        (lambda part: "emnist-letters-" + part.replace("t10k", "test"), bytes),
    ],
)
def test_names_and_packings(name, pack, tmp_path):
    for images, labels in mnist.load(_write(tmp_path, name, pack)):
        assert labels.tolist() == _LABELS.tolist()
        np.testing.assert_allclose(images[:, 0], (_IMAGES - _IMAGES.mean()) / _IMAGES.std(ddof=1), atol=1e-5)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"<html>", "is no IDX file"),
        (_idx(_LABELS), "is no IDX file of bytes in 3 dimensions"),
        (_idx(_IMAGES)[:-1], r"announces the shape \[20, 4, 3\], but holds 239"),
        (gzip.compress(_idx(_IMAGES))[:-9], "cannot read"),
        (_idx(_IMAGES[1:]), "19 images, but there are 20 labels"),
        (_idx(_IMAGES[:, 1:]), "another size"),
    ],
    ids=range(6),
)
def test_a_bad_file_is_named(content, message, tmp_path):
    (_write(tmp_path) / mnist.PARTS[2]).write_bytes(content)
    with pytest.raises(SystemExit, match=message) as raised:
        mnist.main(["--data", str(tmp_path)])
    assert mnist.PARTS[2] in str(raised.value)


def test_a_near_miss_of_the_folder_is_corrected(tmp_path):
    folder = _write(tmp_path / "MNIST")
    with pytest.raises(SystemExit, match=r"Try --data .*MNIST\.$"):
        mnist.main(["--data", str(tmp_path)])
    with pytest.raises(SystemExit, match="is a file"):
        mnist.main(["--data", str(folder / mnist.PARTS[0])])


def test_missing_files_are_fetched_on_request(tmp_path, monkeypatch, capsys):
    source, folder = _write(tmp_path / "source", "{}.gz".format, gzip.compress), tmp_path / "data"
    monkeypatch.setattr(mnist, "SOURCES", {"fashion": source.as_uri(), "digits": (source / "none").as_uri()})
    arguments = ["--data", str(folder), "--device", "cpu", "--epochs", "1", "--batch", "10"]
    with pytest.raises(SystemExit, match="lacks train-images"):
        mnist.main(arguments)
    with pytest.raises(SystemExit, match="cannot fetch"):
        mnist.main([*arguments, "--fetch", "digits"])
    assert not any(folder.iterdir())
    mnist.main([*arguments, "--fetch", "fashion"])
    assert "epoch 1: loss" in capsys.readouterr().out


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("build", [mnist.perceptron, pytest.param(resnet.resnet, marks=thorough)])
def test_the_first_losses_follow_eagers(build, device, fashion, exact_convolutions):
    pixels, classes = (
        mnist.read_idx(mnist.find(fashion, p), rank) for p, rank in zip(mnist.PARTS[2:], (3, 1))
    )
    images = torch.tensor(pixels[:2560, None], device=device).div(90).sub(0.8).split(128)
    labels = torch.tensor(classes[:2560], device=device).long().split(128)
    torch.manual_seed(0)
    eager = copy.deepcopy(model := build(784, 10).to(device))
    (optimizer, advance), (reference, advance_eager) = (
        mnist.make_optimizer(m, 0.1, 900) for m in (model, eager)
    )
    step = ricci.train.compile(model, torch.nn.functional.cross_entropy, optimizer, (images[0], labels[0]))
    for x, y in zip(images, labels):
        reference.zero_grad()
        (loss := torch.nn.functional.cross_entropy(eager(x), y)).backward()
        reference.step()
        assert step(x, y).item() == pytest.approx(loss.item(), rel=2e-3)
        advance(), advance_eager()


@thorough
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("example", "least"), [(mnist, 0.85), (resnet, 0.88)], ids=["mnist", "resnet"])
def test_accuracy(example, least, device, fashion):
    assert example.main(["--data", str(fashion), "--device", device]) > least
