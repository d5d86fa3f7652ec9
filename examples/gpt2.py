"""Continue a text with the published distilgpt2 weights, one compiled step a token, with a key-value cache."""

import argparse
import json
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer
from tqdm import tqdm

import framework as fw
import layers as nn
import layers.functional as F

REPOSITORY = "distilbert/distilgpt2"
TINY = {"vocab_size": 256, "n_positions": 256, "n_embd": 32, "n_head": 4, "n_layer": 2, "layer_norm_epsilon": 1e-5}
Cache = tuple[fw.Tensor, fw.Tensor]  # one block's keys and values, each (heads, capacity, width / heads)


class Projection(nn.Module):
    """A linear layer whose weight is (inputs, outputs), as in the published files."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.weight, self.bias = nn.Parameter(0.02 * fw.randn(inputs, outputs)), nn.Parameter(fw.zeros(outputs))

    def forward(self, x: fw.Tensor) -> fw.Tensor:
        return F.linear(x, self.weight.T, self.bias)


class Block(nn.Module):
    def __init__(self, width: int, heads: int, eps: float) -> None:
        super().__init__()
        self.heads = heads
        self.ln_1, self.ln_2 = nn.LayerNorm(width, eps), nn.LayerNorm(width, eps)
        self.attn = nn.ModuleDict({"c_attn": Projection(width, 3 * width), "c_proj": Projection(width, width)})
        self.mlp = nn.ModuleDict({"c_fc": Projection(width, 4 * width), "c_proj": Projection(4 * width, width)})

    def forward(self, x: fw.Tensor, places: fw.Tensor, visible: fw.Tensor, cache: Cache) -> fw.Tensor:
        projected = self.attn["c_attn"](self.ln_1(x)).view(len(x), 3, self.heads, -1)
        query, key, value = projected.permute(1, 2, 0, 3)  # each (heads, tokens, width / heads)
        keys, values = cache
        keys[:, places], values[:, places] = key, value
        mixed = F.scaled_dot_product_attention(query[None], keys[None], values[None], visible)[0]
        x = x + self.attn["c_proj"](mixed.transpose(0, 1).flatten(1))
        return x + self.mlp["c_proj"](F.gelu(self.mlp["c_fc"](self.ln_2(x)), approximate="tanh"))


class GPT2(nn.Module):
    """The members have the names that the published weights use."""

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__()
        width, eps = config["n_embd"], config["layer_norm_epsilon"]
        self.heads = config["n_head"]
        self.wte, self.wpe = nn.Embedding(config["vocab_size"], width), nn.Embedding(config["n_positions"], width)
        self.h = nn.ModuleList(Block(width, self.heads, eps) for _ in range(config["n_layer"]))
        self.ln_f = nn.LayerNorm(width, eps)

    def make_caches(self, capacity: int) -> list[Cache]:
        shape, like = (self.heads, capacity, self.wte.embedding_dim // self.heads), self.wte.weight
        return [(like.new_zeros(shape), like.new_zeros(shape)) for _ in self.h]

    def forward(self, tokens: fw.Tensor, places: fw.Tensor, caches: list[Cache]) -> fw.Tensor:
        """Add the tokens to the caches at their places, and score every token as the next one."""
        # The caches keep their size and a mask hides their unused end, so all steps share one program.
        visible = fw.arange(caches[0][0].shape[1], device=places.device) <= places[:, None]  # (tokens, capacity)
        x = self.wte(tokens) + self.wpe(places)  # (tokens, width)
        for block, cache in zip(self.h, caches, strict=True):
            x = block(x, places, visible, cache)
        return F.linear(self.ln_f(x[-1]), self.wte.weight)


class Writer:
    """Picks tokens: the likeliest at temperature 0, and otherwise at random."""

    def __init__(self, model: GPT2, temperature: float) -> None:
        self.model, self.temperature = model, temperature
        self.step = fw.compile(self._step)

    def _step(self, tokens: fw.Tensor, places: fw.Tensor, caches: list[Cache]) -> tuple[fw.Tensor, fw.Tensor]:
        with fw.no_grad():
            scores = self.model(tokens, places, caches)
        if self.temperature:  # With Gumbel noise added, the highest score is a draw from the softmax.
            scores = scores - self.temperature * fw.rand_like(scores).log().neg().log()
        return scores.argmax(0, keepdim=True), places[-1:] + 1

    def write(self, prompt: list[int], count: int) -> Iterator[int]:
        most, device = self.model.wpe.num_embeddings, self.model.wpe.weight.device
        if not prompt or len(prompt) + count > most:
            raise ValueError(f"The prompt has {len(prompt)} tokens; to add {count}, it must have 1 to {most - count}")
        tokens, places = fw.tensor(prompt, device=device), fw.arange(len(prompt), device=device)
        caches = self.model.make_caches(len(prompt) + count)
        for _ in range(count):
            tokens, places = self.step(tokens, places, caches)
            yield int(tokens)


def fetch(source: str, name: str) -> Path:
    """One of a model's files, from a folder or from Hugging Face."""
    from huggingface_hub import hf_hub_download

    return Path(source, name) if Path(source).is_dir() else Path(hf_hub_download(source, name))


def read(path: Path, parse: Callable[[str], Any]) -> Any:
    try:
        return parse(path.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise ValueError(f"Cannot read {path}: {error}") from None


def load(source: str) -> GPT2:
    config = read(fetch(source, "config.json"), json.loads)
    for key, example in TINY.items():
        if type(config.get(key)) is not type(example):
            raise ValueError(f"{source}: {key} in config.json must be a number like {example}, got {config.get(key)!r}")
    needed = {"model_type": "gpt2", "activation_function": "gelu_new"}
    usual = {"scale_attn_weights": True, "scale_attn_by_inverse_layer_idx": False, "tie_word_embeddings": True}
    for key, value in (needed | usual).items():
        if (found := config.get(key, usual.get(key))) != value:
            raise ValueError(f"{source} is not a plain GPT-2: its {key} is {found!r}, not {value!r}")
    model, weights = GPT2(config), fw.load(fetch(source, "model.safetensors"))
    unused = (".attn.bias", ".attn.masked_bias", "lm_head.weight")  # two masks, and a copy of wte
    model.load_state_dict({k.removeprefix("transformer."): v for k, v in weights.items() if not k.endswith(unused)})
    return model


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt", nargs="?", default="The best way to learn a new language is", help="text to continue")
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--model", default=REPOSITORY, help="a GPT-2's folder or name (default: %(default)s, 350 MB)")
    source.add_argument("--quick", action="store_true", help="a tiny random model of bytes; no download")
    parser.add_argument("--tokens", type=int, default=50, help="how many to add (default: %(default)s)")
    parser.add_argument("--temperature", type=float, default=0.7, help="0 takes the likeliest (default: %(default)s)")
    parser.add_argument("--device", default="cpu", help="cpu (the default), cuda[:n] or opencl[:n]")
    parser.add_argument("--seed", type=int, default=0, help="of all random numbers (default: 0)")
    options = parser.parse_args()
    if options.tokens < 1 or not 0 <= options.temperature < float("inf"):
        parser.error("--tokens must be at least 1, and --temperature at least 0")
    return options


def main(options: argparse.Namespace) -> None:
    fw.manual_seed(options.seed)
    device = fw.device(options.device)
    if options.quick:
        model, prompt = GPT2(TINY), list(options.prompt.encode())
    else:
        model = load(options.model)
        tokenizer = read(fetch(options.model, "tokenizer.json"), Tokenizer.from_str).compile()
        prompt = tokenizer.encode(options.prompt).ids
    written = Writer(model.to(device), options.temperature).write(prompt, options.tokens)
    tokens = prompt + list(tqdm(written, total=options.tokens, unit="token", leave=False))
    print(bytes(tokens) if options.quick else tokenizer.decode(tokens, skip_special_tokens=False))


if __name__ == "__main__":
    try:
        main(parse_options())
    except (ImportError, OSError, RuntimeError, ValueError) as error:
        sys.exit(f"error: {error}")
