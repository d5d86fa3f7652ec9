"""Time fusegrad against PyTorch, torch.compile, JAX and ONNX Runtime: `python -m benchmarks --help`."""
