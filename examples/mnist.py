"""Trains a multilayer perceptron on MNIST-format files. Ricci compiles the whole step.

`torchrun --nproc-per-node 2 examples/mnist.py` shares each batch among two processes.
"""

import argparse
import gzip
import math
import os
import struct
import sys
import time
import urllib.request
import zlib
from collections.abc import Callable
from http.client import HTTPException
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import torch.distributed as dist
import torch.nn.functional as F
from rich.progress import Progress, TextColumn
from torch import Tensor, nn

import ricci

SOURCES = {
    "fashion": "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion/",
    "digits": "https://ossci-datasets.s3.amazonaws.com/mnist/",
}
DEBIAN = Path("/usr/share/datasets/fashion-mnist")
DEVICES = "cpu", "cuda", "vulkan", "directx", "opencl"
PARTS = [
    f"{split}-{part}" for split in ("train", "t10k") for part in ("images-idx3-ubyte", "labels-idx1-ubyte")
]
_GZIP, _BYTES = b"\x1f\x8b", b"\0\0\x08"  # how such files start


class DataError(Exception):
    pass


class Split(NamedTuple):
    images: Tensor  # [count, 1, height, width]
    labels: Tensor


def read_idx(path: Path, rank: int) -> np.ndarray:
    """By its content, since browsers unpack a download and keep its name."""
    try:
        content = path.read_bytes()
        content = gzip.decompress(content) if content.startswith(_GZIP) else content
    except (OSError, EOFError, zlib.error) as error:
        raise DataError(f"cannot read {path}: {error}") from None
    start = 4 + 4 * rank
    if not content.startswith(_BYTES + bytes([rank])) or len(content) < start:
        raise DataError(f"{path} is no IDX file of bytes in {rank} dimensions: it starts {content[:8]!r}")
    shape = struct.unpack(f">{rank}I", content[4:start])
    if len(content) - start != math.prod(shape) or 0 in shape:
        raise DataError(
            f"{path} announces the shape {list(shape)}, but holds {len(content) - start:,} values"
        )
    return np.frombuffer(content, np.uint8, offset=start).reshape(shape)


def find(folder: Path, part: str) -> Path | None:
    """Archivers write `.idx3` for `-idx3`, or unpack into a folder. EMNIST has a prefix, and says `test`.

    torchvision keeps its downloads in the folder `raw`.
    """
    endings = [name + suffix for name in (part, part.replace("t10k", "test")) for suffix in ("", ".gz")]
    found = [
        path
        for path in sorted([*folder.glob("*"), *folder.glob("*ubyte/*"), *folder.glob("raw/*")])
        if path.is_file() and not path.name.startswith(".")
        if path.name.lower().replace(".idx", "-idx").endswith(tuple(endings))
    ]
    if len({path.name.lower().removesuffix(".gz")[: -len("images-idx3-ubyte")] for path in found}) > 1:
        raise DataError(f"{folder} holds several data sets: {', '.join(path.name for path in found)}")
    return found[0] if found else None


def fetch(source: str, folder: Path) -> None:
    for name in (f"{part}.gz" for part in PARTS if not find(folder, part)):
        url, unfinished = f"{source.rstrip('/')}/{name}", folder / f".{name}.{os.getpid()}"
        print(f"fetching {url}", file=sys.stderr)
        try:
            folder.mkdir(parents=True, exist_ok=True)
            with urllib.request.urlopen(url, timeout=60) as response:
                unfinished.write_bytes(response.read())
            read_idx(unfinished, 3 if "images" in name else 1)
            unfinished.replace(folder / name)
        except (OSError, HTTPException, DataError) as error:
            raise DataError(f"cannot fetch {url}: {error}. Give a folder with the files as --data.") from None
        finally:
            if unfinished.is_file():
                unfinished.unlink()


def load(folder: Path) -> tuple[Split, Split]:
    """The training and the test set, both scaled by the former's mean and deviation."""
    paths = [find(folder, part) for part in PARTS]
    if missing := [part for part, path in zip(PARTS, paths) if not path]:
        below = [f"--data {inner}" for inner in sorted(folder.glob("*")) if find(inner, missing[0])]
        advice = f"Try {' or '.join(below)}" if below else f"Add --fetch {' or '.join(SOURCES)}"
        raise DataError(f"{folder} lacks {', '.join(missing)}. {advice}.")
    arrays = [torch.tensor(read_idx(path, rank)) for path, rank in zip(paths, (3, 1, 3, 1))]
    for path, images, labels in zip(paths[::2], arrays[::2], arrays[1::2]):
        if len(images) != len(labels):
            raise DataError(f"{path} has {len(images):,} images, but there are {len(labels):,} labels")
        if images.shape[1:] != arrays[0].shape[1:]:
            raise DataError(f"the images of {path} have another size than those of {paths[0]}")
    train, test = (Split(x[:, None].float(), y.long()) for x, y in zip(arrays[::2], arrays[1::2]))
    deviation, mean = torch.std_mean(train.images)
    for images in (train.images, test.images):
        images.sub_(mean).div_(deviation.clamp(min=1))
    return train, test


def _folder(options: argparse.Namespace) -> Path:
    if not (options.data or options.fetch) and DEBIAN.is_dir():
        return DEBIAN
    name = options.fetch or "fashion"
    folder = options.data.expanduser() if options.data else Path("data", name)
    if folder.is_file():
        raise DataError(f"{folder} is a file. Give the folder that holds all four.")
    if options.fetch or not options.data:
        fetch(SOURCES[name], folder)
    return folder


@torch.no_grad()
def accuracy(model: nn.Module, test: Split) -> float:
    device = next(model.parameters()).device
    model.eval()
    guesses = torch.cat([model(images.to(device)).argmax(1) for images in test.images.split(500)])
    model.train()
    return (guesses == test.labels.to(device)).float().mean().item()


def make_optimizer(model: nn.Module, rate: float, steps: int) -> tuple[torch.optim.SGD, Callable[[], None]]:
    """With the function that advances its schedule."""
    optimizer = torch.optim.SGD(model.parameters(), rate, momentum=0.9, weight_decay=5e-4, nesterov=True)
    return optimizer, torch.optim.lr_scheduler.OneCycleLR(optimizer, rate, total_steps=steps).step


def train(model: nn.Module, data: Split, test: Split, options: argparse.Namespace) -> float:
    """Returns the accuracy on the test set."""
    rank, ranks = (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)
    count, size = len(data.labels) // ranks, max(1, options.batch // ranks)  # on each rank
    optimizer, advance_schedule = make_optimizer(model, options.lr, options.epochs * math.ceil(count / size))
    shuffler, device = torch.Generator().manual_seed(options.seed), next(model.parameters()).device
    with Progress(
        *Progress.get_default_columns(), TextColumn("{task.fields[note]}"), disable=rank > 0
    ) as bars:
        bar, start = bars.add_task("compiling", total=None, note=""), time.perf_counter()
        example = data.images[:size].to(device), data.labels[:size].to(device)
        step = ricci.train.compile(model, F.cross_entropy, optimizer, example)
        for epoch in range(1, options.epochs + 1):
            order = torch.randperm(len(data.labels), generator=shuffler)[rank::ranks][:count]
            batches = order.to(data.labels.device).split(size)
            bars.reset(bar, total=len(batches), description=f"epoch {epoch}", note="")
            for number, batch in enumerate(batches, 1):
                loss = step(data.images[batch].to(device), data.labels[batch].to(device))
                advance_schedule()
                if number % 20 == 0 or number == len(batches):  # reading a loss waits for the device
                    bars.update(bar, completed=number, note=f"loss {loss.item():.3f}")
            score, seconds = accuracy(model, test), time.perf_counter() - start
            if rank == 0:
                print(f"epoch {epoch}: loss {loss.item():.3f}, test accuracy {score:.2%}, {seconds:.0f} s")
    return score


def _positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not positive")
    return int(text)


def _rate(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"{text} is not a positive number")
    return float(text)


def parser(description: str, epochs: int, rate: float) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "--data", type=Path, metavar="FOLDER", help=f"default: {DEBIAN}, else fetched to data/"
    )
    parser.add_argument("--fetch", choices=SOURCES, help="download the files that the folder lacks")
    parser.add_argument("--device", choices=DEVICES, help="default: cuda if there is one")
    parser.add_argument("--epochs", type=_positive, default=epochs)
    parser.add_argument("--batch", type=_positive, default=128, help="over all processes")
    parser.add_argument("--lr", type=_rate, default=rate, help="the highest learning rate")
    parser.add_argument("--seed", type=int, default=0)
    return parser


def run(build: Callable[[int, int], nn.Module], options: argparse.Namespace) -> float:
    """`build` takes the numbers of pixels and of classes."""
    device = options.device or ("cuda" if torch.cuda.is_available() else "cpu")
    if device == "cuda" and not torch.cuda.is_available():
        sys.exit("PyTorch finds no CUDA device")
    if dist.is_available() and dist.is_torchelastic_launched():
        if device not in ("cpu", "cuda"):
            sys.exit(f"PyTorch has no collectives for {device}. Run one process.")
        if device == "cuda":
            torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
        dist.init_process_group("nccl" if device == "cuda" else "gloo")
    try:
        where = torch.device("cuda") if device == "cuda" else ricci.device(device)
        home = "cuda" if device == "cuda" else "cpu"  # Vulkan may bind no array as large as the images
        data, test = (Split(*(part.to(home) for part in split)) for split in load(_folder(options)))
        torch.manual_seed(options.seed)
        classes = int(max(data.labels.max(), test.labels.max())) + 1
        return train(build(data.images[0].numel(), classes).to(where), data, test, options)
    except (DataError, ricci.Error) as error:
        sys.exit(str(error))
    finally:
        if dist.is_initialized():
            dist.destroy_process_group()


def perceptron(pixels: int, classes: int) -> nn.Module:
    hidden = nn.Linear(pixels, 256), nn.ReLU(), nn.Linear(256, 128), nn.ReLU()
    return nn.Sequential(nn.Flatten(), *hidden, nn.Linear(128, classes))


def main(arguments: list[str] | None = None) -> float:
    return run(perceptron, parser(__doc__, epochs=3, rate=0.05).parse_args(arguments))


if __name__ == "__main__":
    main()
