"""Four models with random weights, each with the step that is timed.

`workload("gpt2_prefill", "tiny", "cpu", torch.compile).step()` runs one. Equal arguments give equal weights.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import torch
import torch.nn.functional as F
import transformers
from torch import Tensor, nn

import ricci

Function = Callable[..., Tensor]
Compile = Callable[[Function], Function]

SIZES = ("cuda", "cpu", "tiny")
CACHE_LENGTH = 512
_FIRST_POSITION = 448  # the cache is nearly full, so that skipping its empty part gains little
_STEPS_BEFORE_CAPTURE = 3


@dataclass
class Workload:
    """A step of inference. It returns the logits."""

    model: nn.Module
    function: Function  # what is compiled
    inputs: tuple[Any, ...]

    def compile(self, compile: Compile) -> None:
        self.compiled = compile(self.function)

    def state(self) -> list[Tensor]:
        """What the compiled function writes in place."""
        return []

    @torch.no_grad()
    def restart(self, fresh: Self) -> None:
        """Becomes equal to a workload that has made no step, while every tensor keeps its address."""
        for own, given in zip(self.state(), fresh.state(), strict=True):
            own.copy_(given)

    def to_float64(self) -> None:
        self.model.double()
        self.inputs = tuple(x.double() if _is_float(x) else x for x in self.inputs)

    def step(self) -> Tensor:
        with torch.no_grad():
            return self.compiled(*self.inputs)


class Training(Workload):
    """A step returns the loss. `compile` leaves the optimizer eager, and the other two take it in."""

    def __init__(self, model: nn.Module, loss_fn: Function, inputs: tuple[Tensor, Tensor]) -> None:
        super().__init__(model, lambda x, labels: loss_fn(model(x), labels), inputs)
        self.loss_fn = loss_fn

    def compile(self, compile: Compile) -> None:
        super().compile(compile)
        self.optimizer = torch.optim.SGD(self.model.parameters(), lr=1e-3, momentum=0.9)
        self.step = self._step_in_parts

    def compile_whole(self) -> None:
        self.whole = ricci.train.compile(self.model, self.loss_fn, self.optimizer, self.inputs)
        self.step = partial(self.whole, *self.inputs)

    def capture_whole(self) -> None:
        """As one CUDA graph, on inputs that are in place already."""
        stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            for _ in range(_STEPS_BEFORE_CAPTURE):
                self._step_in_parts()
        torch.cuda.current_stream().wait_stream(stream)
        self.optimizer.zero_grad()
        with torch.cuda.graph(graph, stream=stream):
            loss = self._step_in_parts()
        self.step = lambda: graph.replay() or loss

    def velocities(self) -> list[Tensor | None]:
        """After one step from a restart, they are the gradients."""
        return [self.optimizer.state[p].get("momentum_buffer") for p in self.model.parameters()]

    def state(self) -> list[Tensor]:
        return list(self.model.buffers())

    def restart(self, fresh: Self) -> None:
        self.model.load_state_dict(fresh.model.state_dict())
        for state in self.optimizer.state.values():
            state["momentum_buffer"].zero_()

    def _step_in_parts(self) -> Tensor:
        self.optimizer.zero_grad()
        loss = self.compiled(*self.inputs)
        loss.backward()
        self.optimizer.step()
        return loss.detach()


class Decoding(Workload):
    """Each step adds a token to the cache, which is wound back whenever it is full."""

    position = CACHE_LENGTH

    @property
    def layers(self) -> list[transformers.StaticLayer]:
        return self.inputs[1].layers

    def state(self) -> list[Tensor]:
        return [x for layer in self.layers for x in (layer.keys, layer.values, layer.cumulative_length)]

    def restart(self, fresh: Self) -> None:
        super().restart(fresh)
        self.position = fresh.position

    def to_float64(self) -> None:
        super().to_float64()
        for layer in self.layers:
            layer.keys, layer.values = layer.keys.double(), layer.values.double()

    def step(self) -> Tensor:
        if self.position == CACHE_LENGTH:
            self.position = _FIRST_POSITION
            for layer in self.layers:
                layer.cumulative_length.fill_(_FIRST_POSITION)
        self.position += 1
        return super().step()


def _is_float(value: Any) -> bool:
    return isinstance(value, Tensor) and value.is_floating_point()


def _pick(size: str, cuda: Any, cpu: Any, tiny: Any) -> Any:
    return {"cuda": cuda, "cpu": cpu, "tiny": tiny}[size]


def _dtype(size: str) -> torch.dtype:
    return torch.bfloat16 if size == "cuda" else torch.float32


def mlp_train(size: str, depth: int) -> Workload:
    batch, width = _pick(size, (2048, 784), (256, 784), (8, 24))
    hidden = [layer for _ in range(2 * depth) for layer in (nn.Linear(width, width), nn.ReLU())]
    model = nn.Sequential(*hidden, nn.Linear(width, 10))
    return Training(model, F.cross_entropy, (torch.randn(batch, width), torch.randint(10, (batch,))))


def resnet18_train(size: str, depth: int) -> Workload:
    batch, side, classes = _pick(size, (128, 224, 1000), (16, 64, 1000), (4, 32, 10))
    widths, blocks = ([8, 16], 1) if size == "tiny" else ([64, 128, 256, 512], 2)
    config = transformers.ResNetConfig(
        layer_type="basic",
        embedding_size=widths[0],
        hidden_sizes=widths,
        depths=[blocks * depth] * len(widths),
        num_labels=classes,
    )
    layout = {"dtype": _dtype(size), "memory_format": torch.channels_last}
    model = transformers.ResNetForImageClassification(config).to(**layout).train()

    def loss(output: Any, labels: Tensor) -> Tensor:
        return F.cross_entropy(output.logits, labels)

    images = torch.randn(batch, 3, side, side).to(**layout)
    return Training(model, loss, (images, torch.randint(classes, (batch,))))


def _language_model(config: transformers.PreTrainedConfig, size: str) -> nn.Module:
    return transformers.AutoModelForCausalLM.from_config(config, dtype=_dtype(size)).eval()


def gpt2_prefill(size: str, depth: int) -> Workload:
    tiny = {"n_layer": 2, "n_embd": 32, "n_head": 2, "vocab_size": 99, "bos_token_id": 0, "eos_token_id": 0}
    config = transformers.GPT2Config(**_pick(size, {}, {}, tiny))
    config.n_layer *= depth
    model = _language_model(config, size)

    def logits(tokens: Tensor) -> Tensor:
        return model(tokens, use_cache=False).logits

    tokens = torch.randint(config.vocab_size, _pick(size, (8, 1024), (1, 128), (2, 12)))
    return Workload(model, logits, (tokens,))


def llama_decode(size: str, depth: int) -> Workload:
    llama_3_2_1b, smollm2_135m = (16, 2048, 8192, 32, 8, 128256), (30, 576, 1536, 9, 3, 49152)
    shape = _pick(size, llama_3_2_1b, smollm2_135m, (2, 64, 96, 4, 2, 99))
    layers, width, inner, heads, key_heads, vocabulary = shape
    config = transformers.LlamaConfig(
        num_hidden_layers=layers * depth,
        hidden_size=width,
        intermediate_size=inner,
        num_attention_heads=heads,
        num_key_value_heads=key_heads,
        vocab_size=vocabulary,
        tie_word_embeddings=True,
    )
    model = _language_model(config, size)
    # This marks the cache's addresses as static. Otherwise `reduce-overhead` would give up CUDA graphs.
    cache = transformers.StaticCache(config, CACHE_LENGTH)
    cache.early_initialization(1, key_heads, config.head_dim, model.dtype, model.device)
    for layer in cache.layers:
        layer.keys.normal_()
        layer.values.normal_()

    def logits(token: Tensor, cache: transformers.StaticCache) -> Tensor:
        return model(token, past_key_values=cache, use_cache=True).logits

    return Decoding(model, logits, (torch.randint(vocabulary, (1, 1)), cache))


MODELS = {build.__name__: build for build in (mlp_train, resnet18_train, gpt2_prefill, llama_decode)}


def workload(
    name: str, size: str, device: str, compile: Compile = lambda function: function, depth: int = 1
) -> Workload:
    """`size` is one of `SIZES`, and `depth` multiplies the layers."""
    torch.manual_seed(0)
    with torch.device(device):
        built = MODELS[name](size, depth)
    built.compile(compile)
    return built
