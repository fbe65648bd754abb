"""The stand-alone trainer, run as a user runs it: unpacked, and with no Python in sight."""

import copy
import gzip
import io
import os
import re
import signal
import struct
import subprocess

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from torch import nn
from torch.testing import assert_close

import ricci
from examples import mnist
from ricci.aot.loading.fitting import machine
from tests.support.effort import thorough
from tests.support.packages import HERE, unpacked
from tests.support.toolchains import missing_toolchain

BATCH = 100
_RANDOM = np.random.default_rng(0)
IMAGES = (_RANDOM.integers(0, 256, (3 * BATCH + 7, 28, 28)) * _RANDOM.integers(0, 2, (28, 28))).astype(
    np.uint8
)
LABELS = _RANDOM.integers(0, 10, len(IMAGES), np.uint8)


def idx(array):
    code = {"uint8": 8, "int8": 9, "int16": 11, "int32": 12, "float32": 13, "float64": 14}[array.dtype.name]
    header = struct.pack(f">4B{array.ndim}I", 0, 0, code, array.ndim, *array.shape)
    return header + array.astype(array.dtype.newbyteorder(">")).tobytes()


def npy(array, version=None):
    np.lib.format.write_array(file := io.BytesIO(), array, version)
    return file.getvalue()


def named_gzip(content):
    with gzip.GzipFile("images", "wb", fileobj=(file := io.BytesIO())) as packed:
        packed.write(content)
    return file.getvalue()


class Trainer:
    def __init__(self, folder, model, example, loss=F.cross_entropy):
        self.folder, self.model, self.output = folder, model, folder / "trained.safetensors"
        step = ricci.train.compile(
            model, loss, torch.optim.SGD(model.parameters(), 0.05, momentum=0.9), example
        )
        unpacked(ricci.package(step, folder / "m.ricci", targets=[HERE]), folder / "parts")

    def command(self, x, y, *options):
        self.output.unlink(missing_ok=True)
        for name, content in (("x", x), ("y", y)):
            (self.folder / name).write_bytes(content)
        return [self.folder / "parts" / machine()[1] / "train", "x", "y", *options]

    def run(self, *arguments):
        return subprocess.run(
            self.command(*arguments), cwd=self.folder, env={}, capture_output=True, text=True
        )

    def losses(self, *arguments):
        done = self.run(*arguments)
        assert done.returncode == 0, done.stderr
        return [float(loss) for loss in re.findall(r"loss (\S+)", done.stdout)]

    def trained(self):
        model = copy.deepcopy(self.model)
        model.load_state_dict(load_file(self.output))
        return model


@pytest.fixture(scope="module")
def trainer(tmp_path_factory):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Flatten(), nn.Linear(784, 64), nn.ReLU(), nn.Linear(64, 10))
    example = torch.zeros(BATCH, 1, 28, 28), torch.zeros(BATCH, dtype=torch.long)
    return Trainer(tmp_path_factory.mktemp("trainer"), model, example)


def eager(model, x, rate=0.05, epochs=1):
    model, x, y, losses = copy.deepcopy(model), torch.tensor(x).float(), torch.tensor(LABELS).long(), []
    optimizer = torch.optim.SGD(model.parameters(), rate, momentum=0.9)
    for start in [0, BATCH, 2 * BATCH] * epochs:
        optimizer.zero_grad()
        (loss := F.cross_entropy(model(x[start : start + BATCH]), y[start : start + BATCH])).backward()
        optimizer.step()
        losses.append(loss.item())
    return losses, model.state_dict()


def test_it_learns_fashion_mnist(trainer):
    if not mnist.DEBIAN.is_dir():
        missing_toolchain("dataset-fashion-mnist is not installed")
    paths = [mnist.find(mnist.DEBIAN, part) for part in mnist.PARTS]
    losses = trainer.losses(paths[0].read_bytes(), paths[1].read_bytes(), "--epochs", "2", "--lr", "0.03")
    assert losses[0] > 2 and losses[-1] < 0.5
    images, labels = (
        torch.tensor(mnist.read_idx(paths[2], 3)) / 255,
        torch.tensor(mnist.read_idx(paths[3], 1)),
    )
    assert (trainer.trained()(images).argmax(1) == labels).float().mean() > 0.81


@pytest.mark.parametrize(
    ("x", "y"),
    [
        (idx(IMAGES), idx(LABELS)),
        (named_gzip(idx(IMAGES)), gzip.compress(idx(LABELS[:, None].astype(np.int32)), 1)),
        (
            gzip.compress(idx(IMAGES)[:50]) + gzip.compress(idx(IMAGES)[50:], 0) + bytes(9),
            idx(LABELS.astype("f8")),
        ),
        (idx((IMAGES / 255).astype(np.float32)), npy(LABELS.astype(">i2"), (2, 0))),
        (npy(IMAGES.reshape(-1, 784) / 255), npy(LABELS.astype(np.int64), (3, 0))),
        (gzip.compress(npy(np.asfortranarray(IMAGES[..., None]))), npy(LABELS.astype(np.float16))),
    ],
    ids=range(6),
)
def test_it_follows_eager_training_from_any_form_of_the_data(trainer, x, y):
    losses, weights = eager(trainer.model, IMAGES / 255)
    assert trainer.losses(x, y, "--in-order", "--every=1") == pytest.approx(losses, abs=2e-5)
    assert_close(trainer.trained().state_dict(), weights)


def test_options_and_resuming(trainer):
    options = idx(IMAGES), idx(LABELS), "--in-order", "--mean", "0.25", "--std", "0.5"
    trainer.losses(*options, "--lr", "0.01", "--with-state", "--output", "half")
    losses, weights = eager(trainer.model, (IMAGES / 255 - 0.25) / 0.5, 0.01, epochs=2)
    assert trainer.losses(*options, "--weights", "half", "--every", "1") == pytest.approx(
        losses[3:], abs=2e-5
    )
    assert_close(trainer.trained().state_dict(), weights)
    runs = [trainer.losses(*options[:2], "--steps", "7", "--seed", seed) for seed in "112"]
    assert runs[0] == runs[1] != runs[2]


@pytest.mark.parametrize(
    ("x", "y", "options", "words"),
    [
        (idx(IMAGES)[:-1], idx(LABELS), [], "x announces 240688 bytes of elements, but holds 240687"),
        (gzip.compress(idx(IMAGES))[:-9], idx(LABELS), [], "damaged or cut short"),
        (gzip.compress(idx(IMAGES), 0).replace(b"\xff", b"\xfe"), idx(LABELS), [], "damaged or cut short"),
        (b"1,2,3\n", idx(LABELS), [], "neither an IDX nor a .npy"),
        (b"PK\3\4", idx(LABELS), [], ".npz"),
        (idx(LABELS), idx(IMAGES), [], "x has the shape [307], but `x` takes"),
        (idx(IMAGES.reshape(-1, 14, 56)), idx(LABELS), [], "shape [307, 14, 56]"),
        (idx(IMAGES), idx(LABELS[:-1]), [], "307 samples, but y has 306"),
        (idx(IMAGES[:9]), idx(LABELS[:9]), [], "9 samples, but a batch takes 100"),
        (idx(IMAGES), npy(LABELS.astype(str)), [], "no plain numbers"),
        (idx(IMAGES), npy(LABELS + 0.5), [], ".5, but `y` is int64"),
        (idx(IMAGES), idx(LABELS + 1), [], "range"),
        (npy(IMAGES * np.nan), idx(LABELS), [], "at step 1, so no weights are written"),
        (idx(IMAGES), idx(LABELS), ["--batch", "7"], "batches of 100 only"),
        (idx(IMAGES), idx(LABELS), ["--epochs", "1.5"], "whole number"),
        (idx(IMAGES), idx(LABELS), ["--lr", "0,1"], "takes a number"),
        (idx(IMAGES), idx(LABELS), ["--epoch", "1"], "is no option"),
        (idx(IMAGES), idx(LABELS), ["--output", "absent/w"], "cannot write"),
        (idx(IMAGES), idx(LABELS), ["--output", "./y"], "it holds the samples"),
        (idx(IMAGES), idx(LABELS), ["--target", "cuda"], HERE),
        (idx(IMAGES), idx(LABELS), ["more"], "usage"),
    ],
    ids=range(21),
)
def test_mistakes_are_named_and_no_weights_are_written(trainer, x, y, options, words):
    done = trainer.run(x, y, *options)
    assert done.returncode in (1, 2) and words in done.stderr and not trainer.output.exists(), done.stderr


def test_bytes_that_are_no_pixels_keep_their_values(trainer, tmp_path):
    mask = IMAGES // 128
    assert trainer.losses(idx(mask), idx(LABELS), "--in-order", "--every=1") == pytest.approx(
        eager(trainer.model, mask)[0], abs=2e-5
    )
    assert "x: bytes are taken for pixels" in trainer.run(idx(IMAGES), idx(LABELS)).stdout
    model, x, ages = nn.Linear(1, 1), torch.ones(2, 1), np.uint8([30, 70])
    (loss,) = Trainer(tmp_path, model, (x, x), F.mse_loss).losses(npy(x.numpy()), npy(ages))
    assert loss == pytest.approx(F.mse_loss(model(x)[:, 0], torch.tensor(ages).float()).item())


def test_an_interrupt_keeps_what_was_learnt(trainer):
    command = trainer.command(idx(IMAGES), idx(LABELS), "--epochs", "100000", "--lr", "0.001")
    with subprocess.Popen(command, cwd=trainer.folder, stdout=subprocess.PIPE, text=True) as process:
        next(line for line in process.stdout if "loss" in line)
        process.send_signal(signal.SIGINT)
        assert "interrupted" in process.stdout.read() and process.wait() == 130
    assert not torch.equal(trainer.trained()[1].weight, trainer.model[1].weight)


def test_the_weights_are_written_though_nobody_reads_the_losses(trainer):
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "w") as closed:
        command = trainer.command(idx(IMAGES), idx(LABELS), "--in-order")
        subprocess.run(command, cwd=trainer.folder, stdout=closed, check=True)
    assert_close(trainer.trained().state_dict(), eager(trainer.model, IMAGES / 255)[1])


@thorough
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_inputs_of_16_bits_are_rounded_as_pytorch_rounds(tmp_path, dtype):
    class Recording(nn.Linear):
        def forward(self, x):
            self.seen.copy_(x)
            return super().forward(x.clamp(-1, 1))

    x = np.float32(_RANDOM.standard_normal((8, 64)) * 10.0 ** _RANDOM.integers(-9, 7, (8, 64)))
    x[0, :5] = 0, -0.0, np.inf, 1 + 2.0**-8, 1 + 2.0**-11
    model, example = Recording(64, 1, dtype=dtype), torch.zeros(8, 64, dtype=dtype)
    model.register_buffer("seen", example.clone())
    trainer = Trainer(tmp_path, model, (example, example[:, :1].clone()), F.mse_loss)
    (loss,) = trainer.losses(npy(x), npy(np.ones(8)), "--in-order")
    assert torch.equal(trainer.trained().seen, rounded := torch.tensor(x).to(dtype))
    assert loss == pytest.approx((model(rounded).float() - 1).square().mean().item(), rel=0.02)
