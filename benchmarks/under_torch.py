"""Loads an example as it is, or with PyTorch in fusegrad's place."""

from pathlib import Path
from types import ModuleType
from typing import Any

EXAMPLES = Path(__file__).parents[1] / "examples"
REPLACEMENTS = {
    "import framework as fw\n": "import torch as fw\n",
    "import layers as nn\n": "import torch.nn as nn\n",
    "import layers.functional as F\n": "import torch.nn.functional as F\n",
    "import optim\n": "from torch import optim\n",
    "fw.compile": "(lambda function: function)",
    "fw.load(": "__import__('safetensors.torch').torch.load_file(",
}


def load_example(name: str, torch: bool) -> Any:
    """The module of an example, whose `fw` is the framework that it runs on. PyTorch runs it eagerly."""
    path, module = EXAMPLES / f"{name}.py", ModuleType(name)
    source = path.read_text(encoding="utf-8")
    for ours, theirs in REPLACEMENTS.items() if torch else ():
        source = source.replace(ours, theirs)
    exec(compile(source, path, "exec"), vars(module))
    return module
