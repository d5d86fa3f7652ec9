"""Time inference on the all-MiniLM-L6-v2 ONNX file: compiled here, beside ONNX Runtime, with the same threads.

Run it as `python -m benchmarks.minilm`. It downloads 90 MB from Hugging Face.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import onnxruntime

import framework as fw

TOLERANCE = 1e-4
WARM_UP_CALLS = 5
REST_SECONDS = 0.3  # Both runtimes' threads spin for a while after a call, which would slow the other.

Runner = Callable[[], np.ndarray]


def runners(path: str, batch: int, length: int) -> dict[str, Runner]:
    """For each runtime, a call from NumPy inputs to a NumPy output."""
    ids = np.random.default_rng(0).integers(1000, 30000, (batch, length))
    feed = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
    model = fw.compile(fw.onnx.load(path))
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = fw.get_num_threads()
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])

    def run_compiled() -> Any:
        with fw.no_grad():
            return model(**{name: fw.tensor(array) for name, array in feed.items()}).numpy()

    return {"fusegrad": run_compiled, "onnxruntime": lambda: session.run(None, feed)[0]}


def medians(calls: dict[str, Runner], rounds: int, seconds: float) -> list[float]:
    """Each runner's median milliseconds for a call. They take turns, so that a busy spell hits both."""
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(rounds):
        for name, call in calls.items():
            time.sleep(REST_SECONDS)
            call()
            end = time.perf_counter() + seconds
            while (start := time.perf_counter()) < end:
                call()
                times[name].append(time.perf_counter() - start)
    return [statistics.median(each) * 1e3 for each in times.values()]


def main() -> None:
    from huggingface_hub import hf_hub_download

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batches", type=int, nargs="+", default=[1, 32], help="default: %(default)s")
    parser.add_argument("--lengths", type=int, nargs="+", default=[32, 128], help="in tokens; default: %(default)s")
    parser.add_argument("--rounds", type=int, default=5, help="default: %(default)s")
    parser.add_argument("--seconds", type=float, default=1.0, help="of one round; default: %(default)s")
    options = parser.parse_args()
    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")

    print(f"{fw.device('cpu').ctx.describe()}; ONNX Runtime {onnxruntime.__version__}\n")
    print("| Batch | Tokens | fusegrad (ms) | ONNX Runtime (ms) | Speed-up | Largest difference |")
    print("| ---: " * 6 + "|")
    for batch in options.batches:
        for length in options.lengths:
            calls = runners(path, batch, length)
            for _ in range(WARM_UP_CALLS):
                ours, theirs = (call() for call in calls.values())
            if not (difference := np.abs(ours - theirs).max()) <= TOLERANCE:
                raise SystemExit(f"At batch {batch} and length {length} the results differ by {difference:.1e}")
            own, peer = medians(calls, options.rounds, options.seconds)
            print(f"| {batch} | {length} | {own:.2f} | {peer:.2f} | {peer / own:.2f}x | {difference:.1e} |", flush=True)


if __name__ == "__main__":
    main()
