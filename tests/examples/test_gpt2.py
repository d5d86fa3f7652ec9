"""Generation with a key-value cache, on a small random GPT-2."""

import json
from pathlib import Path

import pytest

import framework as fw
from benchmarks.under_torch import load_example


@pytest.fixture
def gpt2():
    pytest.importorskip("tokenizers")
    return load_example("gpt2", torch=False)


def test_the_cache_changes_no_token(gpt2):
    model, tokens = gpt2.GPT2(gpt2.TINY), [5, 200, 31]
    for parameter in (*model.h.parameters(), model.wpe.weight):
        parameter.data.normal_(std=3)  # so that the context matters
    written = list(gpt2.Writer(model, temperature=0).write(tokens, 12))
    with fw.no_grad():
        for _ in written:
            scores = model(fw.tensor(tokens), fw.arange(len(tokens)), model.make_caches(len(tokens)))
            tokens.append(int(scores.argmax()))
    assert written == tokens[3:]
    assert len(set(written)) > 2


def test_draws_follow_the_softmax(gpt2):
    writer = gpt2.Writer(lambda *_: fw.tensor([0.7, 0.2, 0.1]).log() * 2, temperature=2.0)
    draws = [int(writer.step(None, fw.tensor([0]), None)[0]) for _ in range(1000)]
    assert [draws.count(token) / 1000 for token in range(3)] == pytest.approx([0.7, 0.2, 0.1], abs=0.05)


def test_a_folder_in_the_published_form_is_read(gpt2, run):
    pytest.importorskip("huggingface_hub")
    config = gpt2.TINY | {"model_type": "gpt2", "activation_function": "gelu_new"}
    model = gpt2.GPT2(config)
    weights = {f"transformer.{name}": value for name, value in model.state_dict().items()}
    fw.save(weights | {"transformer.h.0.attn.bias": fw.ones(1)}, "model.safetensors")
    Path("config.json").write_text(json.dumps(config))
    words = {"type": "WordLevel", "vocab": {f"w{code}": code for code in range(256)}, "unk_token": "w0"}
    Path("tokenizer.json").write_text(json.dumps({"version": "1.0", "model": words}), encoding="utf-8-sig")
    expected = [7, *gpt2.Writer(model, temperature=0).write([7], 3)]
    lines = run("gpt2", "w7", "--model", ".", "--tokens", 3, "--temperature", 0)
    assert lines == [" ".join(f"w{code}" for code in expected)]

    for text, message in {
        json.dumps(config | {"activation_function": "relu"}): "activation_function is 'relu'",
        json.dumps(config | {"n_head": "4"}): "n_head in config.json must be a number like 4, got '4'",
        json.dumps(config).replace("}", ",}"): "Cannot read config.json.*line 1",
    }.items():
        Path("config.json").write_text(text)
        with pytest.raises(SystemExit, match=message):
            run("gpt2", "--model", ".")


def test_quick_mode_and_the_limits_of_a_prompt(run):
    assert run("gpt2", "Hello", "--quick", "--tokens", 4)[0][2:].startswith("Hello")
    for prompt in ("", "x" * 250):
        with pytest.raises(SystemExit, match="must have 1 to 206"):
            run("gpt2", prompt, "--quick")
