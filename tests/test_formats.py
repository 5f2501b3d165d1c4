"""What earlier releases stored still opens, and means what it meant."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import tenon
from support import assert_close, tenon_json

FORMATS = Path(__file__).with_name("formats")


def nearly(number):
    return pytest.approx(float(number), rel=1e-3)


@pytest.mark.parametrize("task", ["classify", "multilabel", "regress", "segment", "text"])
def test_a_model_s_metadata_of_version_1(task, tmp_path):
    folder = FORMATS / "metadata-1"
    expected = json.loads((folder / "results.json").read_text(), parse_float=nearly)[task]
    given = "The soup is here" if task == "text" else folder / "picture.png"
    flags = ["--out", tmp_path / "mask.png"] if task == "segment" else []
    [result] = tenon_json("run", folder / f"{task}.onnx", given, *flags)[
        "texts" if task == "text" else "pictures"
    ]
    assert {key: result[key] for key in expected} == expected
    if flags:
        written, stored = (Image.open(own / "mask.png").convert("RGB") for own in (tmp_path, folder))
        np.testing.assert_array_equal(written, stored)


def resume(folder, status=0):
    flags = ["--data", folder / "data.npz", "--out", folder / "out.onnx", "--epochs", 4, "--resume"]
    return tenon_json("train", folder / "model.onnx", *flags, status=status)


def rewrite(path, change):
    arrays = dict(np.load(path))
    record = json.loads(arrays["record"].tobytes())
    change(record, arrays)
    with path.open("wb") as file:
        np.savez(file, **arrays | {"record": np.frombuffer(json.dumps(record).encode(), np.uint8)})


def in_the_model_s_order(record, arrays):
    """As a release would store them whose kernels want another."""
    for name, order in record["trainer"].pop("axes").items():
        for key in [key for key in arrays if key.endswith(f"/{name}")]:
            arrays[key] = arrays[key].transpose(np.argsort(order))


@pytest.mark.parametrize("change", [None, in_the_model_s_order])
def test_a_checkpoint_of_version_1(change, tmp_path):
    folder = shutil.copytree(FORMATS / "checkpoint-1", tmp_path / "run")
    record = json.loads(np.load(folder / "out.onnx.checkpoint")["record"].tobytes())
    assert record["stretch"]["steps"] and record["kept_epoch"] and record["trainer"]["axes"]
    if change:
        rewrite(folder / "out.onnx.checkpoint", change)
    assert resume(folder)["epochs"][1]["seconds"] == pytest.approx(record["epochs"][0]["seconds"])
    weights = tenon.load(folder / "out.onnx").parameters()
    for name, expected in tenon.load(folder / "result.onnx").parameters().items():
        assert_close(weights[name], expected, what=name)


def test_a_later_version_is_refused_with_advice(tmp_path):
    folder = shutil.copytree(FORMATS / "checkpoint-1", tmp_path / "run")
    rewrite(folder / "out.onnx.checkpoint", lambda record, _: record.update(version=2))
    assert "upgrade Tenon" in resume(folder, status=1)
