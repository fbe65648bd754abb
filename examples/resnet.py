"""Trains a small residual network on MNIST-format files. Ricci compiles the whole step."""

import torch
from torch import Tensor, nn

if __package__:
    from examples import mnist
else:
    import mnist


def _convolution(inputs: int, outputs: int, size: int, stride: int = 1) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False), nn.BatchNorm2d(outputs)
    )


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.first, self.second = _convolution(inputs, outputs, 3, stride), _convolution(outputs, outputs, 3)
        is_alike = inputs == outputs and stride == 1
        self.shortcut = nn.Identity() if is_alike else _convolution(inputs, outputs, 1, stride)

    def forward(self, x: Tensor) -> Tensor:
        return (self.second(self.first(x).relu()) + self.shortcut(x)).relu()


def resnet(_pixels: int, classes: int) -> nn.Module:
    stem = _convolution(1, 16, 3), nn.ReLU(), nn.MaxPool2d(2)
    blocks = Block(16, 16, 1), Block(16, 32, 2), Block(32, 64, 2)
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, classes)
    return nn.Sequential(*stem, *blocks, *head).to(memory_format=torch.channels_last)


def main(arguments: list[str] | None = None) -> float:
    return mnist.run(resnet, mnist.parser(__doc__, epochs=2, rate=0.1).parse_args(arguments))


if __name__ == "__main__":
    main()
