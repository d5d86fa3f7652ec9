"""Weights pass between fusegrad and PyTorch as safetensors files."""

import pytest
import safetensors.torch
import torch

import framework as fw
import layers as nn


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_weights_cross_over_in_both_directions(dtype, tmp_path):
    def model(library, layers):
        return layers.Sequential(layers.Linear(3, 4), layers.BatchNorm1d(4)).to(getattr(library, dtype))

    source, ours, target = model(torch, torch.nn), model(fw, nn), model(torch, torch.nn)
    safetensors.torch.save_file(source.state_dict(), tmp_path / "theirs")
    ours.load_state_dict(fw.load(tmp_path / "theirs"))
    fw.save(ours.state_dict(), tmp_path / "ours")
    target.load_state_dict(safetensors.torch.load_file(tmp_path / "ours"))
    torch.testing.assert_close(target.state_dict(), source.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("zipped", [True, False])
def test_the_files_of_torch_save_are_refused(zipped, tmp_path):
    torch.save({"a": torch.ones(2)}, tmp_path / "old.pt", _use_new_zipfile_serialization=zipped)
    with pytest.raises(RuntimeError, match="is a pickle"):
        fw.load(tmp_path / "old.pt")
