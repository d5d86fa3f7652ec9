"""Load the all-MiniLM-L6-v2 sentence encoder from ONNX, fine-tune it on a few pairs, and export it again.

It downloads 90 MB from Hugging Face, and needs: pip install '.[minilm]'
"""

import argparse
from pathlib import Path

import numpy as np
import onnxruntime

import framework as fw
import layers.functional as F
import optim

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
TOLERANCE = 1e-4

# Complaints, each with the advice that it should find. They share few words, so the encoder has to learn the pairs.
PAIRS = [
    ("My loss turned into NaN.", "Lower the rate, or clip the gradients."),
    ("It is perfect in training and poor afterwards.", "Add dropout, or collect more examples."),
    ("The card runs out of memory.", "Use smaller batches."),
    ("Every run gives another number.", "Set the seed."),
    ("The first step takes seconds.", "Kernels are built once, then cached."),
    ("Predictions change from call to call.", "Switch to evaluation mode."),
    ("The machine died overnight.", "Resume from the last checkpoint."),
    ("My colleague uses another runtime.", "Export an ONNX file."),
]

Batch = dict[str, np.ndarray]  # input_ids, attention_mask and token_type_ids, each (sentences, tokens)


def download(sentences: list[str]) -> tuple[str, Batch]:
    """The path of the model's file, and the sentences as its inputs."""
    from huggingface_hub import hf_hub_download
    from tokenizers import Padding, Tokenizer

    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json")).compile()
    encoded = tokenizer.encode_batch(sentences, padding=Padding())  # to the longest
    fields = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
    batch = {name: np.array([getattr(each, field) for each in encoded], np.int64) for name, field in fields.items()}
    return hf_hub_download(REPOSITORY, "onnx/model.onnx"), batch


def compare(model: fw.Module, path: str | Path, batch: Batch) -> None:
    """Stop unless ONNX Runtime gets from the file what the model computes."""
    (expected,) = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"]).run(None, batch)
    with fw.no_grad():
        found = model(**{name: fw.tensor(array) for name, array in batch.items()}).numpy()
    difference = np.abs(found - expected).max()
    print(f"{Path(path).name}: differs from ONNX Runtime by at most {difference:.1e} on shape {found.shape}")
    if not difference <= TOLERANCE:
        raise SystemExit(f"That is more than {TOLERANCE}.")


def finetune(source: str | Path, batch: Batch, steps: int, rate: float, target: str | Path) -> list[float]:
    """Teach the first half of the sentences to find their partners in the second half. Returns each step's loss."""
    model = fw.onnx.load(source)
    compare(model, source, batch)
    inputs = {info.name: fw.tensor(batch[info.name]) for info in model.inputs}
    optimizer = optim.AdamW(model.parameters(), lr=rate)

    @fw.compile
    def step() -> fw.Tensor:
        optimizer.zero_grad()
        tokens = model(**inputs)  # (sentences, tokens, 384)
        sentences = F.normalize((tokens * inputs["attention_mask"].unsqueeze(2)).sum(1))  # (sentences, 384)
        questions, answers = sentences.chunk(2)
        loss = F.cross_entropy(questions @ answers.T * 20, fw.arange(len(questions)))
        loss.backward()
        optimizer.step()
        return loss

    losses = []
    for number in range(1, steps + 1):
        losses.append(step().item())
        print(f"step {number:2}  loss {losses[-1]:.4f}")

    fw.onnx.export(model, tuple(inputs.values()), target)  # The batch size and the length stay variable.
    compare(model, target, batch)
    compare(model, target, {name: array[:3, :5] for name, array in batch.items()})
    return losses


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=10, help="steps of training (default: %(default)s)")
    parser.add_argument("--out", default="minilm-finetuned.onnx", help="the file to write (default: %(default)s)")
    options = parser.parse_args()
    questions, answers = zip(*PAIRS, strict=True)
    source, batch = download([*questions, *answers])
    finetune(source, batch, options.steps, 2e-5, options.out)


if __name__ == "__main__":
    main()
