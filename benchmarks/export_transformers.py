"""Exports the transformers that the long tests run: `export_transformers.py FOLDER [NAME...]`."""

import sys
import warnings
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AutoModel, AutoModelForCausalLM, AutoModelForImageClassification


class FirstOutput(nn.Module):
    """Passes its inputs by name, and keeps the network's first output."""

    def __init__(self, network: nn.Module, names: list[str], **options: Any) -> None:
        super().__init__()
        self.network, self.names, self.options = network, names, options

    def forward(self, *inputs: Tensor) -> Tensor:
        output: Tensor = self.network(**dict(zip(self.names, inputs, strict=True)), **self.options)[0]
        return output


def export(name: str, folder: Path) -> None:
    """Writes `NAME.onnx`, with a free batch, and a free length where the network allows one."""
    axes, options = {0: "batch"}, {}
    if name == "vit":
        network = AutoModelForImageClassification.from_pretrained("google/vit-base-patch16-224")
        feeds = {"pixel_values": torch.randn(2, 3, 224, 224)}
    elif name == "gpt2":
        # The other two spell attention as PyTorch's fused form exports; this one as its own code does.
        network = AutoModelForCausalLM.from_pretrained("openai-community/gpt2", attn_implementation="eager")
        mask = torch.arange(9) < torch.tensor([[9], [6]])
        feeds = {"input_ids": torch.randint(50257, (2, 9)), "attention_mask": mask.long()}
        axes, options = {0: "batch", 1: "length"}, {"use_cache": False}
    elif name == "whisper-encoder":
        network = AutoModel.from_pretrained("openai/whisper-tiny").encoder
        feeds = {"input_features": torch.randn(2, 80, 3000)}
    else:
        sys.exit(f"there is no network called {name}")
    folder.mkdir(parents=True, exist_ok=True)
    partial = folder / f"{name}.partial"
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        torch.onnx.export(
            FirstOutput(network, list(feeds), **options).eval(),
            tuple(feeds.values()),
            str(partial),
            dynamo=False,
            opset_version=17 if name == "vit" else 14,  # Layer norm is spelled out before 17.
            input_names=list(feeds),
            output_names=["output"],
            dynamic_axes=dict.fromkeys([*feeds, "output"], axes),
        )
    partial.replace(folder / f"{name}.onnx")


if __name__ == "__main__":
    for name in sys.argv[2:] or ["vit", "gpt2", "whisper-encoder"]:
        export(name, Path(sys.argv[1]))
