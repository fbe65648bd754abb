"""Streams text from a Llama-architecture checkpoint. Ricci compiles the step that makes one token."""

import argparse
import inspect
import math
import sys
import time
from collections.abc import Callable, Collection, Iterator

import torch
from torch import Tensor, nn
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoTokenizer,
    LlamaConfig,
    StaticCache,
    TextStreamer,
)

import ricci

SHAPES = {
    "llama-2-7b": {"hidden_size": 4096, "intermediate_size": 11008, "num_hidden_layers": 32},
    "tiny": {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2, "num_attention_heads": 4},
}
TARGETS = "vulkan", "directx", "opencl"  # for which PyTorch has no device
INT4_PRODUCT = "y[M, N] +=! x[M, K] * s[K // {group}, N] * (bitwise_and(q[K // 8, N] >> (K % 8 * 4), 15) - 8)"
INT4_PRODUCTS = {group: ricci.op(INT4_PRODUCT.format(group=group)) for group in (8, 16, 32, 64, 128)}


def laid_out(x: Tensor) -> Tensor:
    """A GPU's threads share the sum of one output, while a CPU's lanes each take an output."""
    return x.contiguous() if x.is_cpu else x.T.contiguous().T


class Int4Linear(nn.Module):
    """Eight weights to an int32, and one scale for each group, which shrinks until it divides the width."""

    def __init__(self, linear: nn.Linear, group: int) -> None:
        super().__init__()
        group = math.gcd(linear.in_features, group)
        if group < 8:
            sys.exit(f"int4 needs widths that are multiples of 8, not {linear.in_features}")
        weights = linear.weight.detach().T.float().unflatten(0, (-1, group))
        scales = weights.gather(1, weights.abs().argmax(1, keepdim=True)) / -8  # the extreme weight is exact
        codes = (weights / scales).nan_to_num().round().clamp(-8, 7).int() + 8
        shifts = torch.arange(0, 32, 4, dtype=torch.int32, device=codes.device)[:, None]
        packed = (codes.reshape(-1, 8, linear.out_features) << shifts).sum(1, dtype=torch.int32)
        self.packed = nn.Buffer(laid_out(packed))
        self.scales = nn.Buffer(laid_out(scales[:, 0].to(linear.weight.dtype)))
        self.bias, self.product = linear.bias, INT4_PRODUCTS[group]

    def forward(self, x: Tensor) -> Tensor:
        y = self.product(x.flatten(0, -2), self.scales, self.packed).unflatten(0, x.shape[:-1])
        return y if self.bias is None else y + self.bias


def quantise(module: nn.Module, group: int) -> None:
    for name, child in module.named_children():
        if isinstance(child, nn.Linear):
            setattr(module, name, Int4Linear(child, group))
        else:
            quantise(child, group)


class Generator:
    """Greedy decoding. The cache is static, so one compiled step serves every position."""

    def __init__(self, model: nn.Module, cache_length: int, compile: Callable) -> None:
        self.model, self.cache = model, StaticCache(model.config, cache_length)
        # Transformers has renamed this argument.
        self.keyword = (
            "cache" if "cache" in inspect.signature(model.forward).parameters else "past_key_values"
        )
        self.compiled_step = compile(self.step)

    def step(self, tokens: Tensor) -> Tensor:
        return self.model(tokens, logits_to_keep=1, **{self.keyword: self.cache}).logits.argmax(-1)

    @torch.no_grad()
    def generate(self, prompt: list[int], count: int, stops: Collection[int] = ()) -> Iterator[int]:
        self.cache.reset()
        tokens = torch.tensor([prompt], device=self.model.device)
        for made in range(count):
            tokens = self.compiled_step(tokens) if made else self.step(tokens)
            yield (token := int(tokens))
            if token in stops:
                return


def load(name: str, dtype: torch.dtype) -> tuple[nn.Module, AutoTokenizer]:
    try:
        config = AutoConfig.from_pretrained(name)
        if config.model_type != "llama":
            sys.exit(f"{name} is a {config.model_type} model, not a Llama")
        return AutoModelForCausalLM.from_pretrained(name, dtype=dtype), AutoTokenizer.from_pretrained(name)
    except (OSError, ValueError) as error:
        sys.exit(f"cannot load {name}, as a folder or from Hugging Face:\n{error}")


def encode(tokenizer: AutoTokenizer, text: str) -> list[int]:
    if tokenizer.chat_template is None:
        return tokenizer.encode(text)
    chat = [{"role": "user", "content": text}]
    return tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_dict=False)


def parse(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt", nargs="?", default="Why is the sky blue?")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a name or a folder")
    parser.add_argument("--random", choices=SHAPES, help="time this shape with random weights instead")
    parser.add_argument("--int4", action="store_true", help="quantise the weights of every linear layer")
    parser.add_argument("--group", type=int, choices=INT4_PRODUCTS, default=32, help="weights to a scale")
    parser.add_argument(
        "--device",
        default="cuda" if torch.cuda.is_available() else "cpu",
        help=f"torch's, or {', '.join(TARGETS)}",
    )
    parser.add_argument("--dtype", choices=["float32", "float16", "bfloat16"], help="default: by device")
    parser.add_argument("--tokens", type=int, default=128, help="the most to generate")
    parser.add_argument("--cache", type=int, default=512, help="its length in tokens, the prompt included")
    parser.add_argument("--backend", default="ricci", help="of torch.compile")
    return parser.parse_args(arguments)


def main(arguments: list[str] | None = None) -> list[int]:
    options = parse(arguments)
    try:
        device = ricci.device(options.device) if options.device in TARGETS else torch.device(options.device)
    except (ricci.Error, RuntimeError) as error:
        sys.exit(str(error))
    dtype = getattr(torch, options.dtype or ("bfloat16" if device.type == "cuda" else "float32"))
    if options.random:
        with device:
            model = AutoModelForCausalLM.from_config(LlamaConfig(**SHAPES[options.random]), dtype=dtype)
        prompt, stops, streamer = list(range(16)), [], None
    else:
        model, tokenizer = load(options.model, dtype)
        prompt, stops = encode(tokenizer, options.prompt), model.generation_config.eos_token_id
        stops = stops if isinstance(stops, list) else [stops]
        streamer = TextStreamer(tokenizer, skip_special_tokens=True)
    if not 0 < len(prompt) < options.cache:
        sys.exit(f"the prompt has {len(prompt)} tokens, but this --cache takes 1 to {options.cache - 1}")
    count = min(options.tokens, options.cache - len(prompt))
    model.to(device).eval()
    if options.int4:
        quantise(model, options.group)

    generator = Generator(model, options.cache, torch.compile(backend=options.backend, fullgraph=True))
    start = time.perf_counter()
    list(generator.generate(prompt, min(count, 4)))
    print(f"[compiled and warmed up in {time.perf_counter() - start:.1f} s]", file=sys.stderr)

    tokens, times = [], []
    for token in generator.generate(prompt, count, stops):
        tokens.append(token)
        times.append(time.perf_counter())
        if streamer:
            streamer.put(torch.tensor([token]))
    if streamer:
        streamer.end()
    if len(tokens) > 1:
        rate = (len(tokens) - 1) / (times[-1] - times[0])
        print(f"[{len(tokens)} tokens, {rate:.1f} tokens per second after the first]", file=sys.stderr)
    return tokens


if __name__ == "__main__":
    main()
