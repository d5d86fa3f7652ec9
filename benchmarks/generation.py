"""Tokens a second of examples/gpt2.py, under fusegrad and under PyTorch, on the same weights."""

import argparse
import statistics
import time
from typing import Any

import numpy as np

from benchmarks.under_torch import load_example

PROMPT = [464, 1266, 835, 284, 2193, 257, 649, 3303, 318]  # "The best way to learn a new language is"
TOLERANCE = 2e-3  # on logits of about 100


def first_logits(example: Any, model: Any, device: str) -> np.ndarray:
    """Those after the prompt, and those of a cached step."""
    fw, caches = example.fw, model.make_caches(len(PROMPT))
    tokens, places = fw.tensor(PROMPT, device=device), fw.arange(len(PROMPT), device=device)
    with fw.no_grad():
        return fw.stack([model(tokens[at], places[at], caches) for at in (slice(-1), slice(-1, None))]).cpu().numpy()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a folder or a name (default: %(default)s)")
    parser.add_argument("--tokens", type=int, default=100, help="in each round (default: %(default)s)")
    parser.add_argument("--rounds", type=int, default=5, help="timed, after one that is not (default: %(default)s)")
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()

    writers, logits = {}, []
    for name in ("fusegrad", "torch"):
        example = load_example("gpt2", name == "torch")
        writers[name] = example.Writer(example.load(options.model).to(options.device), temperature=0)
        logits.append(first_logits(example, writers[name].model, options.device))
    difference = np.abs(logits[0] - logits[1]).max()
    print(f"logits of up to {np.abs(logits[1]).max():.0f} differ by at most {difference:.1e}")

    seconds: dict[str, list[float]] = {name: [] for name in writers}
    texts = {}
    for _ in range(1 + options.rounds):
        for name, writer in writers.items():
            time.sleep(0.3)  # until the other's threads have stopped spinning
            start = time.perf_counter()
            texts[name] = list(writer.write(PROMPT, options.tokens))
            seconds[name].append(time.perf_counter() - start)
    rates = {name: options.tokens / statistics.median(times[1:]) for name, times in seconds.items()}
    for name, rate in rates.items():
        print(f"{name:8}  {rate:6.1f} tokens a second, prompt included; the first round took {seconds[name][0]:.1f} s")
    print(f"ratio {rates['fusegrad'] / rates['torch']:.2f} (above 1 is in fusegrad's favour)")
    if not difference <= TOLERANCE or texts["fusegrad"] != texts["torch"]:
        raise SystemExit("The two do not compute the same: their logits or their tokens differ.")


if __name__ == "__main__":
    main()
