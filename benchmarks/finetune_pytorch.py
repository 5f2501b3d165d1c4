"""Tenon's fine-tuning recipe in PyTorch: `finetune_pytorch.py train|eval FOLDER WEIGHTS THREADS`.

It has what an expert would give it: pictures decoded once, channels-last tensors and the fused optimiser.
"""

import json
import math
import sys
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

SIZE, BATCH, EPOCHS, RATE, WARM_UP = 96, 32, 2, 1e-3, 0.15
MEAN, STD = torch.tensor([0.485, 0.456, 0.406]) * 255, torch.tensor([0.229, 0.224, 0.225]) * 255


def read(folder: Path) -> tuple[Tensor, Tensor]:
    """All pictures, and their classes."""
    classes = sorted(path for path in folder.iterdir() if path.is_dir())
    files = [(path, label) for label, each in enumerate(classes) for path in sorted(each.iterdir())]
    pictures = [
        Image.open(path).convert("RGB").resize((SIZE, SIZE), Image.Resampling.BILINEAR) for path, _ in files
    ]
    return torch.from_numpy(np.stack(pictures)), torch.tensor([label for _, label in files])


def normalised(pictures: Tensor) -> Tensor:
    return ((pictures - MEAN) / STD).permute(0, 3, 1, 2)


def outputs(network: nn.Module, pictures: Tensor) -> Tensor:
    with torch.no_grad():
        return torch.cat([network.eval()(normalised(batch)) for batch in pictures.split(BATCH)])


def accuracy(network: nn.Module, pictures: Tensor, labels: Tensor) -> float:
    return (outputs(network, pictures).argmax(1) == labels).float().mean().item()


def fitted_head(features: Tensor, labels: Tensor) -> nn.Linear:
    """Logistic regression on standardised features, with one penalty where Tenon tries several."""
    head, mean, spread = (
        nn.Linear(features.shape[1], int(labels.max()) + 1),
        features.mean(0),
        features.std(0) + 1e-3,
    )
    solver: Any = torch.optim.LBFGS(head.parameters(), max_iter=50, line_search_fn="strong_wolfe")
    standardised = (features - mean) / spread

    def loss() -> Tensor:
        solver.zero_grad()
        value = cross_entropy(head(standardised), labels) + 0.05 * head.weight.square().sum()
        torch.autograd.backward(value)
        return value

    solver.step(loss)
    with torch.no_grad():
        head.bias -= head.weight.div_(spread) @ mean
    return head


def cosine_schedule(optimizer: torch.optim.Optimizer, steps: int) -> torch.optim.lr_scheduler.LambdaLR:
    warm = round(WARM_UP * steps)
    return torch.optim.lr_scheduler.LambdaLR(
        optimizer,
        lambda step: (
            (step + 1) / warm if step < warm else (1 + math.cos(math.pi * (step - warm) / (steps - warm))) / 2
        ),
    )


def train(network: Any, pictures: Tensor, labels: Tensor) -> None:
    held_out, kept = torch.randperm(len(labels)).tensor_split([len(labels) // 10])
    network.fc = fitted_head(outputs(network, pictures[kept]), labels[kept])
    optimizer, batches = torch.optim.AdamW(network.parameters(), RATE, fused=True), len(kept) // BATCH
    schedule = cosine_schedule(optimizer, EPOCHS * batches)
    for _ in range(EPOCHS):
        network.train()
        for batch in kept[torch.randperm(len(kept))].split(BATCH)[:batches]:
            optimizer.zero_grad()
            torch.autograd.backward(cross_entropy(network(normalised(pictures[batch])), labels[batch]))
            optimizer.step()
            schedule.step()
        print(f"validation: {accuracy(network, pictures[held_out], labels[held_out]):.1%}")


def main(action: str, folder: str, weights: str, threads: str) -> None:
    torch.set_num_threads(int(threads))
    torch.manual_seed(0)
    pictures, labels = read(Path(folder))
    classes = 0 if action == "train" else int(labels.max()) + 1
    network: Any = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=classes)
    network = network.to(memory_format=torch.channels_last)
    if action == "train":
        train(network, pictures, labels)
        torch.save(network.state_dict(), weights)
    else:
        network.load_state_dict(torch.load(weights))
        print(json.dumps({"top1": accuracy(network, pictures, labels)}))


if __name__ == "__main__":
    main(*sys.argv[1:])
