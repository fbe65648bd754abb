"""A C program, built with the header alone, runs a packaged ResNet and matches PyTorch."""

import subprocess
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

import ricci
from examples import resnet
from ricci.aot.loading.fitting import machine
from tests.support.effort import thorough
from tests.support.packages import HERE, unpacked
from tests.support.toolchains import require_program

PROGRAM = Path(__file__).with_name("classify.c")


def evaluating(model):
    """With statistics that make each batch norm count."""
    for name, buffer in model.named_buffers():
        if "running" in name:
            buffer.uniform_(0.5, 1.5) if name.endswith("var") else buffer.normal_(0, 0.2)
    return model.eval()


def built(folder, libraries, compiler="gcc"):
    places = f"-I{folder}", f"-L{libraries}", f"-Wl,-rpath,{libraries}"
    command = [require_program(compiler), "-Wall", "-Werror", PROGRAM, *places, "-lricci_m"]
    subprocess.run([*command, "-o", libraries / "classify"], check=True)
    return libraries / "classify"


def logits(command, folder, images):
    """With the variant that ran."""
    arguments = [*command, folder / "weights.safetensors", *map(str, images.shape[:3])]
    done = subprocess.run(arguments, input=images.numpy().tobytes(), capture_output=True, env={})
    assert done.returncode == 0, done.stderr
    made = torch.frombuffer(bytearray(done.stdout), dtype=torch.float32).view(len(images), -1)
    return made, done.stderr.decode().splitlines()[-1]


def test_a_small_resnet(tmp_path):
    model, images = evaluating(resnet.resnet(784, 10)), torch.randn(4, 1, 28, 28)
    report = unpacked(
        ricci.package(model, tmp_path / "m.ricci", targets=[HERE], example_inputs=images), tmp_path
    )
    made, variant = logits([built(tmp_path, tmp_path / machine()[1])], tmp_path, images)
    assert_close(made, model(images))
    assert variant == report["picked"]["cpu"] and report["arena_bytes"] > 0


@thorough
@pytest.mark.skipif(machine()[1] != "x86-64", reason="it emulates from x86-64")
def test_any_batch_on_older_processors_and_on_aarch64(tmp_path):
    model, example = evaluating(resnet.resnet(784, 10)), torch.randn(8, 1, 28, 28)
    program = torch.export.export(model, (example,), dynamic_shapes=[{0: torch.export.Dim("batch")}])
    unpacked(ricci.package(program, tmp_path / "m.ricci", targets=["cpu", "cpu:aarch64"]), tmp_path)
    x86, arm = (
        built(tmp_path, tmp_path / "x86-64"),
        built(tmp_path, tmp_path / "aarch64", "aarch64-linux-gnu-gcc"),
    )
    commands = {
        HERE: [x86],
        "cpu:x86-64-v2": [require_program("qemu-x86_64"), "-cpu", "Nehalem", x86],
        "cpu:aarch64": [require_program("qemu-aarch64"), "-L", "/usr/aarch64-linux-gnu", arm],
    }
    for variant, command in commands.items():
        for batch in (1, 19):
            made, ran = logits(command, tmp_path, images := torch.randn(batch, 1, 28, 28))
            assert_close(made, model(images))
            assert ran == variant


@thorough
def test_resnet_50(tmp_path):
    transformers = pytest.importorskip("transformers")
    model = evaluating(transformers.ResNetForImageClassification(transformers.ResNetConfig(num_labels=1000)))
    images = torch.randn(1, 3, 224, 224)
    unpacked(ricci.package(model, tmp_path / "m.ricci", targets=[HERE], example_inputs=images), tmp_path)
    made, _ = logits([built(tmp_path, tmp_path / machine()[1])], tmp_path, images)
    assert_close(made, expected := model(images).logits, atol=1e-5 * expected.abs().max().item(), rtol=0)
