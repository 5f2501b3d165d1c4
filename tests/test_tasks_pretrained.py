"""Each task as one command with its defaults, on a pretrained ResNet-18, and scored by ONNX Runtime."""

import tarfile

import numpy as np
import pytest
from PIL import Image

import tenon
from drawn import auroc, mean_iou, outside, scene
from support import missing, shared, tenon_json, write_csv

pytestmark = pytest.mark.long

SIZE, TRAINED, UNSEEN = 96, 600, 100
VEHICLES = ["airplane", "automobile", "ship", "truck"]


def train(name, data, *flags):
    try:
        tenon.load(name)
    except tenon.Error as error:
        missing(f"{name} ({error})")
    out = data.parent / "out.onnx"
    tenon_json("train", name, "--data", data, "--out", out, *flags)
    return tenon.load(out)


def test_cifar_tagged_by_class_and_kind(tmp_path):
    with tarfile.open(shared("data/cifar-sample.tar.gz")) as archive:
        archive.extractall(tmp_path, filter="data")
    paths = {part: sorted(tmp_path.glob(f"cifar-sample/{part}/*/*.jpg")) for part in ("train", "test")}

    def tags(path):
        return [path.parent.name, "vehicle" if path.parent.name in VEHICLES else "animal"]

    rows = [(path, "|".join(tags(path)), part) for part, own in paths.items() for path in own]
    table = write_csv(tmp_path / "tags.csv", ["path", "tags", "split"], rows)
    model = train("zoo:resnet18", table, "--size", SIZE)
    resized = [path.with_suffix(".png") for path in paths["test"]]
    for path, large in zip(paths["test"], resized, strict=True):
        Image.open(path).resize((SIZE, SIZE), Image.Resampling.BILINEAR).save(large)
    holds = np.array([[label in tags(path) for label in model.classes] for path in resized])
    score = np.mean([auroc(*pair) for pair in zip(outside(model, resized).T, holds.T, strict=True)])
    print(f"mean AUROC {score:.4f}")
    assert score >= 0.95
    assert tenon.evaluate(model, table)["auroc"] == pytest.approx(score, abs=1e-3)


def scenes(folder, most):
    """Each picture's path, its mask, and the radius of its last shape."""
    rng = np.random.default_rng(0)
    for index in range(TRAINED + UNSEEN):
        part = folder / ("train" if index < TRAINED else "test")
        picture, mask, radius = scene(rng, SIZE, rng.integers(most) + 1)
        for name, image in (("images", picture), ("masks", mask)):
            (part / name).mkdir(parents=True, exist_ok=True)
            image.save(part / name / f"{index}.png")
        yield part / "images" / f"{index}.png", np.asarray(mask), radius


def test_shapes_are_cut_out_of_clutter(tmp_path):
    paths, masks, _ = zip(*scenes(tmp_path / "data", 3), strict=True)
    model = train("zoo:unet-resnet18", tmp_path / "data")
    score = mean_iou(outside(model, paths[TRAINED:]).argmax(1), np.stack(masks[TRAINED:]))
    print(f"mean IoU {score:.4f}")
    assert score >= 0.9
    assert tenon.evaluate(model, tmp_path / "data")["miou"] == pytest.approx(score, abs=1e-3)


def test_their_radius_is_found(tmp_path):
    paths, _, radii = zip(*scenes(tmp_path, 1), strict=True)
    table = write_csv(tmp_path / "radii.csv", ["path", "radius"], zip(paths[:TRAINED], radii, strict=False))
    model = train("zoo:resnet18", table, "--size", SIZE)
    error = np.mean(np.abs(outside(model, paths[TRAINED:])[:, 0] / radii[TRAINED:] - 1))
    print(f"mean relative error {error:.4f}")
    assert error <= 0.05
