"""Runs each classifier of the zoo beside timm's, and fails if their outputs part.

ResNet-18 and ResNet-50 are downloaded. The others get random weights, in a scratch cache.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import timm
import torch
from safetensors.torch import save_file

import tenon

DOWNLOADED = ["resnet18", "resnet50"]

# Of timm's largest output.
TOLERANCE = 1e-4

SHAPES = [(2, 3, 224, 224), (1, 3, 250, 288)]


def with_random_weights(name: str) -> torch.nn.Module:
    """A network in which every layer counts, with batch norms that fit its weights."""
    network = timm.create_model(name)
    for module in network.modules():
        if isinstance(module, torch.nn.Conv2d):
            torch.nn.init.kaiming_normal_(module.weight)
        if isinstance(module, torch.nn.BatchNorm2d):
            torch.nn.init.uniform_(module.weight, 0.5, 2)
            # With half of its ReLUs off, a deep random network magnifies rounding errors, PyTorch's too.
            torch.nn.init.uniform_(module.bias, 0, 3)
            module.momentum = 1.0
        elif isinstance(getattr(module, "bias", None), torch.Tensor):
            torch.nn.init.normal_(module.bias, std=0.1)
    network.train()(torch.randn(SHAPES[0]))
    return network


def load_from_scratch_cache(source: str, repository: str, network: torch.nn.Module) -> tenon.Model:
    with (
        tempfile.TemporaryDirectory() as cache,
        mock.patch.dict(os.environ, HF_HUB_CACHE=cache, HF_HUB_OFFLINE="1"),
    ):
        folder, commit = Path(cache, f"models--{repository.replace('/', '--')}"), "0" * 40
        (folder / "snapshots" / commit).mkdir(parents=True)
        (folder / "refs").mkdir()
        (folder / "refs" / "main").write_text(commit)
        save_file(network.state_dict(), folder / "snapshots" / commit / "model.safetensors")
        return tenon.load(source)


def difference(name: str, repository: str) -> float:
    """The largest, as a share of timm's largest output."""
    source, timm_name = f"zoo:{name}", repository.removeprefix("timm/")
    if name in DOWNLOADED:
        model, network = tenon.load(source), timm.create_model(timm_name, pretrained=True)
    else:
        network = with_random_weights(timm_name)
        model = load_from_scratch_cache(source, repository, network)
    for key in ("mean", "std"):
        stored = json.loads(model.metadata[f"tenon.image.{key}"])
        np.testing.assert_allclose(stored, 255 * np.array(network.pretrained_cfg[key]), rtol=1e-6)
    session, shares = tenon.Session(model), []
    for pictures in map(torch.randn, SHAPES):
        expected = network.eval()(pictures).numpy()
        shares.append(
            np.abs(session.run(None, pictures.numpy())[0] - expected).max() / np.abs(expected).max()
        )
    return float(np.max(shares))


def main() -> int:
    parser = argparse.ArgumentParser(prog="benchmarks/run zoo", description=__doc__)
    parser.add_argument("names", nargs="*", help="the models to check; by default, all")
    listing = subprocess.check_output([sys.executable, "-m", "tenon", "zoo", "--json"])
    repositories = {model["name"]: model["repository"] for model in json.loads(listing)["models"]}
    del repositories["unet-resnet18"]  # timm has no twin; the tests compare its encoder with resnet18.
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    agree = True
    for name in parser.parse_args().names or repositories:
        share = difference(name, repositories[name])
        agree &= share <= TOLERANCE
        print(f"{name:14}{'downloaded' if name in DOWNLOADED else 'random':12}{share:.1e}", flush=True)
    print("The outputs agree." if agree else f"The outputs part by more than {TOLERANCE}.")
    return 0 if agree else 1


if __name__ == "__main__":
    sys.exit(main())
