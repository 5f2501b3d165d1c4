"""Takes five SGD steps of ResNet-18 with batch norm in Tenon and in PyTorch, and fails if the losses part."""

import argparse
import sys
from pathlib import Path

import torch

import networks
import tenon
from workloads import DEFAULT_MODELS, LEARNING_RATE, MOMENTUM, WORKLOADS

STEPS = 5
BATCH = 8

# Of PyTorch's loss.
TOLERANCE = 2e-3


def main() -> int:
    parser = argparse.ArgumentParser(prog="benchmarks/run follow", description=__doc__)
    parser.add_argument("--models", type=Path, default=DEFAULT_MODELS, help="where the exports are kept")
    models, workload = parser.parse_args().models, WORKLOADS["resnet18"]
    networks.export(workload, models)

    model = tenon.load(str(workload.path(models, "training")))
    optimizer = tenon.optim.SGD(lr=LEARNING_RATE, momentum=MOMENTUM)
    trainer = tenon.Trainer(model, loss="cross_entropy", optimizer=optimizer)
    step = networks.sgd_step(networks.build(workload))

    # On one batch, each loss depends strongly on the updates before it.
    feeds, targets = workload.feeds(BATCH), workload.targets(BATCH)
    follows = True
    print("step     Tenon   PyTorch  difference")
    for number in range(1, STEPS + 1):
        got = trainer.step(feeds, targets)
        expected = step([torch.from_numpy(feeds["input"])], torch.from_numpy(targets))
        difference = abs(got - expected) / expected
        follows &= difference <= TOLERANCE
        print(f"{number:4} {got:9.5f} {expected:9.5f} {difference:11.1e}")
    print("The losses agree." if follows else f"The losses part by more than {TOLERANCE}.")
    return 0 if follows else 1


if __name__ == "__main__":
    sys.exit(main())
