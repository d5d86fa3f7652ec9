"""Train a small GPT on the characters of a text file, and let it write."""

import argparse
import math
import re
import sys
import unicodedata
from pathlib import Path
from pydoc_data.topics import topics

from matplotlib.figure import Figure
from tqdm import tqdm

import framework as fw
import layers as nn
import layers.functional as F
import optim

BATCH = 16
REPORTS = 10  # in a run; each also saves a checkpoint


class GPT(nn.Module):
    def __init__(self, letters: int, context: int, width: int, depth: int) -> None:
        super().__init__()
        self.context = context
        self.letters, self.places = nn.Embedding(letters, width), nn.Embedding(context, width)
        self.blocks = nn.ModuleList(
            nn.TransformerEncoderLayer(width, 4, 4 * width, 0.0, "gelu", batch_first=True, norm_first=True)
            for _ in range(depth)
        )
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, letters))
        self.register_buffer("mask", fw.full((context, context), -math.inf).triu(1), persistent=False)
        for embedding in (self.letters, self.places):
            nn.init.normal_(embedding.weight, std=0.1)

    def forward(self, codes: fw.Tensor) -> fw.Tensor:  # (batch, context)
        x = self.letters(codes) + self.places.weight  # (batch, context, width)
        for block in self.blocks:
            x = block(x, self.mask, is_causal=True)
        return self.head(x)  # (batch, context, letters): scores for the letter after each


def read_text(path: Path | None) -> str:
    if path is None:
        # The language reference that comes with Python, less the rules and padding of its tables.
        return re.sub(r"[-=+*| ]{3,}", " ", "\n".join(topics.values()))
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not UTF-8 text ({error}); save it as UTF-8") from None
    if "\0" in text:
        raise ValueError(f"{path} holds NUL characters, so it is binary or UTF-16; save it as UTF-8")
    return unicodedata.normalize("NFC", text)  # an accented letter is one character, however it was typed


def next_letter_loss(model: GPT, codes: fw.Tensor) -> fw.Tensor:
    """The loss on a batch of passages from random places."""
    starts = fw.randint(len(codes) - model.context, (BATCH, 1), device=codes.device)
    passages = codes[starts + fw.arange(model.context + 1, device=codes.device)]  # (batch, context + 1)
    return F.cross_entropy(model(passages[:, :-1]).flatten(0, 1), passages[:, 1:].flatten())


@fw.no_grad()
def write(model: GPT, window: fw.Tensor, count: int) -> list[int]:
    """Go on from `window`, a whole context of codes."""

    @fw.compile
    def advance(window: fw.Tensor) -> fw.Tensor:
        chances = F.softmax(model(window[None])[0, -1] / 0.7, dim=0)  # a little colder than the model believes
        return fw.cat([window[1:], fw.multinomial(chances, 1)])

    written = []
    for _ in range(count):
        window = advance(window)
        written.append(int(window[-1]))
    return written


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, metavar="FILE", help="UTF-8 text (default: Python's language reference)")
    parser.add_argument("--steps", type=int, help="updates (default: 1000, or 60 with --quick)")
    parser.add_argument("--quick", action="store_true", help="a tiny model")
    parser.add_argument("--device", default="cpu", help="cpu (the default), cuda[:n] or opencl[:n]")
    parser.add_argument("--seed", type=int, default=0, help="of all random numbers (default: 0)")
    parser.add_argument("--out", type=Path, default="runs/char_gpt", help="for results (default: %(default)s)")
    parser.add_argument("--resume", action="store_true", help="go on from the checkpoint in OUT")
    options = parser.parse_args()
    if options.steps is None:
        options.steps = 60 if options.quick else 1000
    if options.steps < 1:
        parser.error(f"--steps must be at least 1, got {options.steps}")
    return options


def main(options: argparse.Namespace) -> None:
    fw.manual_seed(options.seed)
    device = fw.device(options.device)
    context, width, depth = (16, 32, 1) if options.quick else (64, 128, 3)
    text = read_text(options.data)
    if len(text) < (least := 10 * (context + 1)):
        raise ValueError(f"{options.data} has {len(text)} characters; training and validation need at least {least}")
    alphabet = sorted(set(text))
    print(f"{len(text):,} characters, {len(alphabet)} different ones")
    code_of = {letter: code for code, letter in enumerate(alphabet)}
    codes = fw.tensor([code_of[letter] for letter in text], device=device)
    train_codes, held_out_codes = codes.split([len(text) - len(text) // 10, len(text) // 10])

    model = GPT(len(alphabet), context, width, depth).to(device)
    optimizer = optim.AdamW(model.parameters(), betas=(0.9, 0.99), weight_decay=0.1)

    @fw.compile
    def step() -> fw.Tensor:
        optimizer.zero_grad()
        loss = next_letter_loss(model, train_codes)
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        return loss

    validate = fw.compile(fw.no_grad()(lambda: next_letter_loss(model, held_out_codes)))

    checkpoint = options.out / "checkpoint.safetensors"
    history: list[tuple[int, float, float]] = []  # step, training loss, validation loss
    if options.resume:
        saved = fw.load(checkpoint, map_location="cpu")
        if saved["alphabet"] != alphabet:
            raise ValueError(f"{checkpoint} was trained on other characters; give the same --data")
        model.load_state_dict(saved["model"])
        optimizer.load_state_dict(saved["optimizer"])
        history = saved["history"]
    options.out.mkdir(parents=True, exist_ok=True)

    done, losses = history[-1][0] if history else 0, list[float]()
    for number in tqdm(range(done + 1, options.steps + 1), initial=done, total=options.steps, leave=False):
        fw.manual_seed(options.seed + number)  # so that a resumed run draws the same numbers
        share = (number - 0.5) / options.steps
        optimizer.param_groups[0]["lr"] = 4e-3 * min(20 * share, 1 - share)  # warm up, then fall to zero
        losses.append(step().item())
        if number % math.ceil(options.steps / REPORTS) == 0 or number == options.steps:
            history.append((number, sum(losses) / len(losses), sum(validate().item() for _ in range(20)) / 20))
            tqdm.write("step {:5}  loss {:.4f}  validation {:.4f}".format(*history[-1]))
            states = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
            fw.save({"alphabet": alphabet, "history": history, **states}, checkpoint)
            losses.clear()

    curves = fw.tensor(history)
    axes = Figure(figsize=(6, 3.5), layout="constrained").subplots()
    axes.plot(curves[:, 0], curves[:, 1:], marker=".", label=["training", "validation"])
    axes.set(xlabel="step", ylabel="loss, in nats a character")
    axes.legend()
    axes.figure.savefig(options.out / "curves.png")
    sample = "".join(alphabet[code] for code in write(model, held_out_codes[:context], 60 if options.quick else 500))
    (options.out / "sample.txt").write_text(sample, encoding="utf-8")
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]  # the terminal may lack some of the letters
    print(f"{sample}\n\nvalidation loss {history[-1][2]:.4f}")


if __name__ == "__main__":
    try:
        main(parse_options())
    except (ImportError, OSError, RuntimeError, ValueError) as error:
        sys.exit(f"error: {error}")
