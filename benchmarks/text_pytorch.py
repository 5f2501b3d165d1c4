"""Tenon's recipe for text in PyTorch: `text_pytorch.py CSV WEIGHTS THREADS [RECIPE]` trains, or else scores.

Its batches are grouped by length too, and padded only to their longest text. The ONNX file has no dropout,
so neither has this.
"""

import csv
import json
import sys
from typing import Any

import torch
from tokenizers import Tokenizer
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from transformers import BertModel

from finetune_pytorch import cosine_schedule, fitted_head

NAME = "sentence-transformers/all-MiniLM-L6-v2"
EVALUATION_BATCH = 16

Sample = tuple[Tensor, int]


class Classifier(nn.Module):
    def __init__(self, classes: int) -> None:
        super().__init__()
        self.encoder: Any = BertModel.from_pretrained(NAME, add_pooling_layer=False)
        self.head = nn.Linear(self.encoder.config.hidden_size, classes)

    def features(self, batch: list[Sample]) -> Tensor:
        ids = nn.utils.rnn.pad_sequence([ids for ids, _ in batch], batch_first=True)
        mask = (ids != 0)[..., None]
        states: Tensor = self.encoder(ids, attention_mask=mask[..., 0]).last_hidden_state
        return (states * mask).sum(1) / mask.sum(1)


def read(path: str) -> dict[str, list[Sample]]:
    """Each part's samples, from the shortest."""
    with open(path, newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    tokenizer, classes = Tokenizer.from_pretrained(NAME), sorted({row["label"] for row in rows})
    tokenizer.no_padding()
    parts: dict[str, list[Sample]] = {}
    for row in rows:
        sample = torch.tensor(tokenizer.encode(row["text"]).ids), classes.index(row["label"])
        parts.setdefault(row["split"], []).append(sample)
    return {name: by_length(samples) for name, samples in parts.items()}


def by_length(samples: list[Sample]) -> list[Sample]:
    return sorted(samples, key=lambda sample: len(sample[0]))


def batches(samples: list[Sample], size: int) -> list[list[Sample]]:
    return [samples[start : start + size] for start in range(0, len(samples), size)]


def shuffled(items: list[Any]) -> list[Any]:
    return [items[index] for index in torch.randperm(len(items))]


def labels(samples: list[Sample]) -> Tensor:
    return torch.tensor([label for _, label in samples])


def frozen_features(network: Classifier, samples: list[Sample]) -> Tensor:
    with torch.no_grad():
        return torch.cat([network.features(batch) for batch in batches(samples, EVALUATION_BATCH)])


def accuracy(network: Classifier, samples: list[Sample]) -> float:
    return (
        (network.head(frozen_features(network, samples)).argmax(1) == labels(samples)).float().mean().item()
    )


def train(
    network: Classifier, parts: dict[str, list[Sample]], epochs: int, batch_size: int, lr: float
) -> None:
    samples = parts["train"]
    network.head = fitted_head(frozen_features(network, samples), labels(samples))
    optimizer, steps = torch.optim.AdamW(network.parameters(), lr, fused=True), len(samples) // batch_size
    schedule = cosine_schedule(optimizer, epochs * steps)
    for _ in range(epochs):
        for batch in shuffled(batches(by_length(shuffled(samples)[: steps * batch_size]), batch_size)):
            optimizer.zero_grad()
            torch.autograd.backward(cross_entropy(network.head(network.features(batch)), labels(batch)))
            optimizer.step()
            schedule.step()
        print(f"validation: {accuracy(network, parts['val']):.1%}")


def main(table: str, weights: str, threads: str, recipe: str | None = None) -> None:
    torch.set_num_threads(int(threads))
    parts = read(table)
    network = Classifier(int(labels(parts["train"]).max()) + 1).eval()
    if recipe is None:
        network.load_state_dict(torch.load(weights))
        print(json.dumps({"top1": accuracy(network, parts["test"])}))
        return
    settings = json.loads(recipe)
    torch.manual_seed(settings.pop("seed"))
    train(network, parts, **settings)
    torch.save(network.state_dict(), weights)


if __name__ == "__main__":
    main(*sys.argv[1:])
