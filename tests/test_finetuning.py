"""`tenon train` on real and awkward models, with ONNX Runtime and Pillow as the judges of what it saves."""

import json
import shutil
import tarfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

import tenon
from support import Graph, assert_close, missing, run, run_onnxruntime, shared, tenon_json

EXPORTS = Path(__file__).resolve().parents[1] / "target" / "benchmark-models"


@pytest.fixture(scope="module")
def cifar(tmp_path_factory):
    """`train` and `test`, and the first 20 and 4 training pictures of each class in `some` and `few`."""
    folder = tmp_path_factory.mktemp("cifar")
    with tarfile.open(shared("data/cifar-sample.tar.gz")) as archive:
        archive.extractall(folder, filter="data")
    root = folder / "cifar-sample"
    for name, count in [("some", 20), ("few", 4)]:
        for kind in (root / "train").iterdir():
            (root / name / kind.name).mkdir(parents=True)
            for picture in sorted(kind.iterdir())[:count]:
                shutil.copy(picture, root / name / kind.name)
    return root


def exported(name):
    if not (EXPORTS / f"{name}.onnx").exists():
        missing(f"{name}.onnx in {EXPORTS}, which benchmarks/run exports")
    return EXPORTS / f"{name}.onnx"


def prepared(path, pictures):
    """A batch made by Pillow from nothing but the file's metadata."""
    model = onnx.load(path)
    stored = {entry.key.removeprefix("tenon.image."): entry.value for entry in model.metadata_props}
    height, width = map(int, stored["size"].split("x"))
    opened = [Image.open(each).convert(stored["channels"]) for each in pictures]
    levels = np.stack([np.atleast_3d(each.resize((width, height), Image.BILINEAR)) for each in opened])
    batch = (levels - np.array(json.loads(stored["mean"]))) / json.loads(stored["std"])
    (port,) = tenon.load(path).inputs
    return {
        port.name: (batch.transpose(0, 3, 1, 2) if stored["layout"] == "NCHW" else batch).astype(port.dtype)
    }


def train_and_check(model, data, out, *flags, share=1e-4):
    """One run lowers the loss, and saves a file that ONNX Runtime runs at another batch size."""
    report = tenon_json("train", model, "--data", data, "--out", out, *flags)
    assert report["loss_after"] < report["loss_before"]
    feeds = prepared(out, sorted(data.glob("*/*.jpg"))[::7][:5])
    assert_close(run(tenon.load(out), feeds)[0], run_onnxruntime(out, feeds)[0], share)
    return report


@pytest.mark.parametrize("name", ["resnet8_float", "resnet8_tf2onnx"])
def test_a_head_that_fits_is_kept_and_improved(name, cifar, tmp_path):
    out = tmp_path / "out.onnx"
    report = train_and_check(shared(f"data/tiny/{name}.onnx"), cifar / "some", out, "--epochs", 1)
    assert (report["plan"]["head"], report["kept_epoch"]) == ("kept", 1)
    assert report["plan"]["preprocess"] == "32x32 (crop), raw"


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("tiny/vww_float", ["--preprocess", "unit"]),
        ("wild/cntk_mnist8", ["--preprocess", "raw"]),
        ("wild/mxnet_mlp", []),
        ("wild/paddleocr_cls", ["--size", 48]),
        ("wild/singa_cnn", []),
    ],
)
def test_models_of_other_exporters_learn_new_classes(name, flags, cifar, tmp_path):
    train_and_check(shared(f"data/{name}.onnx"), cifar / "few", tmp_path / "out.onnx", "--epochs", 1, *flags)


@pytest.mark.parametrize(("dtype", "preset"), [(np.uint8, "raw"), (np.float16, "imagenet")])
def test_inputs_of_other_types_keep_them(dtype, preset, cifar, tmp_path):
    g, inner = Graph(), np.float16 if dtype == np.float16 else np.float32
    x = g.input("x", [1, 3, 16, 16], dtype)
    if dtype == np.uint8:
        x = g("Div", g("Cast", x, to=onnx.TensorProto.FLOAT), 255.0)
    weights = [
        (0.3 * g.rng.standard_normal(shape)).astype(inner) for shape in [(8, 3, 3, 3), 8, (3, 8, 1, 1), 3]
    ]
    scores = g("Relu", g("Conv", g("Relu", g("Conv", x, *weights[:2])), *weights[2:]))
    g("Flatten", g("GlobalAveragePool", scores))
    g.model().save(tmp_path / "in.onnx")
    share = 1e-2 if dtype == np.float16 else 1e-4
    report = train_and_check(
        tmp_path / "in.onnx", cifar / "some", tmp_path / "out.onnx", "--epochs", 1, share=share
    )
    assert report["plan"]["preprocess"].endswith(preset)
    assert report["epochs"][0]["loss"] < report["loss_before"]


def test_eval_finds_the_pixels_that_a_model_wants(cifar):
    model = shared("data/tiny/resnet8_tf2onnx.onnx")
    assert tenon_json("eval", model, "--data", cifar)["top1"] == pytest.approx(0.751, abs=0.01)
    assert (
        "`--preprocess raw` scores"
        in tenon_json("eval", model, "--data", cifar / "some", "--preprocess", "unit")["advice"]
    )


def test_run_gives_onnxruntimes_probabilities(cifar, tmp_path):
    out, picture = tmp_path / "out.onnx", min((cifar / "test" / "ship").iterdir())
    tenon_json(
        "train", shared("data/tiny/resnet8_float.onnx"), "--data", cifar / "few", "--out", out, "--epochs", 0
    )
    Image.open(picture).save(tmp_path / "ship.png")
    (expected,) = run_onnxruntime(out, prepared(out, [tmp_path / "ship.png"]))[0]
    (result,) = tenon_json("run", out, tmp_path / "ship.png", "--top", 10)["pictures"]
    names = sorted(kind.name for kind in (cifar / "test").iterdir())
    found = {each["class"]: each["probability"] for each in result["top"]}
    assert found == pytest.approx(dict(zip(names, expected, strict=True)), abs=1e-4)


@pytest.mark.long
def test_resnet18_reaches_72_percent_with_no_tuning(cifar, tmp_path):
    out, flags = tmp_path / "mine.onnx", ["--size", 96, "--preprocess", "imagenet", "--epochs", 2]
    train_and_check(exported("resnet18"), cifar / "train", out, *flags)
    assert tenon_json("eval", out, "--data", cifar / "test")["top1"] >= 0.72


@pytest.mark.long
@pytest.mark.parametrize(
    ("name", "flags"), [("resnet50", []), ("vgg16", []), ("vgg16", ["--batch-size", 1]), ("mobilenetv2", [])]
)
def test_large_networks_train_at_their_own_size(name, flags, cifar, tmp_path):
    train_and_check(exported(name), cifar / "some", tmp_path / "out.onnx", "--epochs", 1, *flags)


@pytest.mark.long
def test_vgg_refuses_a_size_that_its_head_cannot_take(cifar, tmp_path):
    words = [
        "train",
        exported("vgg16"),
        "--data",
        cifar / "few",
        "--out",
        tmp_path / "out.onnx",
        "--size",
        96,
    ]
    assert "`--size 224`" in tenon_json(*words, status=1)
