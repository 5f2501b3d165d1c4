"""Quantising real models: none is refused, other runtimes run them, and they keep their accuracy."""

import tarfile
from pathlib import Path

import numpy as np
import onnx
import pytest

import tenon
from quantized import fused, ratio, run_openvino
from support import missing, run, run_onnxruntime, shared, shared_models, tenon_json
from tenon import nn
from test_real_models import QUANTISED, open_model
from test_transformers import find, text

FASHION = Path("/usr/share/datasets/fashion-mnist")
ALL_FILES = shared_models("cases", "data/tiny", "data/wild")
FLOAT_FILES = [name for name in ALL_FILES if name not in QUANTISED and "qdq" not in name]

# These runtimes refuse the float originals, or give results of another shape.
BEYOND_ONNXRUNTIME = {"conv_same_dilated", "matlab_controller"}
BEYOND_OPENVINO = {"matlab_controller", "maxpool_ceil_empty_window", "silero_vad", "skl2onnx_trees"}


def feeds_for(name):
    if not name.startswith("cases"):
        return open_model(name)[1]
    arrays = np.load(shared(name).with_suffix(".npz"))
    return {key.removeprefix("in:"): arrays[key] for key in arrays if key.startswith("in:")}


@pytest.mark.parametrize("name", FLOAT_FILES)
def test_no_model_is_refused(name):
    model, feeds = tenon.load(shared(name)), feeds_for(name)
    quantized = tenon.quantize(model, [feeds])
    assert (quantized.inputs, quantized.outputs) == (model.inputs, model.outputs)
    onnx.checker.check_model(onnx.load_from_string(quantized.to_bytes()))
    results = [run(quantized, feeds)]
    if Path(name).stem not in BEYOND_ONNXRUNTIME:
        session, operators = fused(quantized)
        assert not {"Conv", "FusedConv"} & set(operators), operators
        results += [session.run(None, feeds), run_onnxruntime(quantized.to_bytes(), feeds)]
    if Path(name).stem not in BEYOND_OPENVINO:
        results.append(run_openvino(quantized, feeds)[0])
    for outputs in results:
        for actual, expected in zip(outputs, run(model, feeds), strict=True):
            if getattr(expected, "dtype", np.dtype(int)).kind == "f":
                assert ratio(actual, expected) > 12


@pytest.mark.parametrize("name", sorted(set(ALL_FILES) - set(FLOAT_FILES)))
def test_a_quantised_model_is_not_quantised_again(name):
    with pytest.raises(tenon.Error, match="quantised already"):
        tenon.quantize(tenon.load(shared(name)), [feeds_for(name)])


@pytest.fixture(scope="module")
def cifar(tmp_path_factory):
    """The sample's 2,000 training pictures, and all 10,000 test pictures."""
    folder = tmp_path_factory.mktemp("cifar")
    for name in ("cifar-sample", "cifar10-test"):
        with tarfile.open(shared(f"data/{name}.tar.gz")) as archive:
            archive.extractall(folder, filter="data")
    (folder / "data").mkdir()
    (folder / "cifar-sample/train").rename(folder / "data/train")
    (folder / "cifar10-test").rename(folder / "data/test")
    return folder / "data"


def check_accuracy(path, data, out, allowed):
    """With default settings it loses at most `allowed` points, and ONNX Runtime scores it as Tenon does."""
    report = tenon_json("quantize", path, "--data", data, "--out", out)
    assert (report["samples"], report["after"]["samples"]) == (500, 10_000)
    assert report["drop"] <= allowed and all(layer["form"] == "integer" for layer in report["layers"])
    model = tenon.load(out)
    (session, operators), (port,) = fused(model), model.inputs
    assert (operators["QuantizeLinear"], operators["DequantizeLinear"]) == (1, 1), operators
    batches = tenon.data.Dataset(data, part="test").batches(model, batch_size=1)
    top1 = np.mean([session.run(None, {port.name: x})[0].argmax() == y[0] for x, y in batches])
    assert top1 == pytest.approx(report["after"]["top1"], abs=0.003)
    assert "f32" not in run_openvino(model, {port.name: next(iter(batches))[0]})[1]
    print(f"top-1: {report['before']['top1']} float, {report['after']['top1']} int8, {top1} in ONNX Runtime")
    return report["before"]["top1"]


@pytest.mark.parametrize("name", ["resnet8_tf2onnx", "resnet8_float"])
def test_resnet8_loses_at_most_half_a_point(name, cifar, tmp_path):
    before = check_accuracy(shared(f"data/tiny/{name}.onnx"), cifar, tmp_path / "int8.onnx", 0.5)
    assert before == pytest.approx(0.7548, abs=0.003)


@pytest.mark.long
def test_a_fine_tuned_resnet18_loses_at_most_a_point(cifar, tmp_path):
    path = tmp_path / "float.onnx"
    tenon_json("train", "zoo:resnet18", "--data", cifar, "--out", path, "--size", 96, "--epochs", 2)
    assert check_accuracy(path, cifar, tmp_path / "int8.onnx", 1) > 0.72


def mobilenet_v2():
    """At full width, for small grey pictures: the first convolution has no stride."""

    def layer(x, filters, kernel=1, **options):
        return nn.BatchNorm()(nn.Conv(filters, kernel, bias=False, **options)(x))

    image = nn.input("image", ["batch", 1, 28, 28])
    x, width = nn.clip(layer(image, 32, 3), 0, 6), 32
    stages = [(16, 1, 1), (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)]
    for filters, blocks, first_stride in stages:
        for stride in [first_stride] + [1] * (blocks - 1):
            inner = width if filters == 16 else 6 * width
            y = x if inner == width else nn.clip(layer(x, inner), 0, 6)
            y = layer(nn.clip(layer(y, inner, 3, stride=stride, groups=inner), 0, 6), filters)
            x, width = x + y if filters == width else y, filters
    features = nn.global_average_pool(nn.clip(layer(x, 1280), 0, 6))
    return nn.model(image, {"scores": nn.Dense(10)(features)})


@pytest.mark.long
def test_a_mobilenet_v2_trained_on_fashion_mnist_loses_at_most_a_point(tmp_path):
    if not FASHION.exists():
        missing(f"{FASHION}, from Debian's dataset-fashion-mnist")
    path, options = tmp_path / "float.onnx", {"epochs": 1, "augment": "none", "preprocess": "unit"}
    tenon.finetune(mobilenet_v2(), FASHION, **options).save(path)
    assert check_accuracy(path, FASHION, tmp_path / "int8.onnx", 1) > 0.85


@pytest.mark.long
def test_a_transformer_shrinks_and_keeps_its_embeddings():
    model, feeds = tenon.load(find("minilm")), text(3, 40, segments=True)
    quantized = tenon.quantize(model, [text(8, length, segments=True) for length in (17, 32, 64)])
    assert len(quantized.to_bytes()) < 0.3 * len(model.to_bytes())
    expected = run(model, feeds)[0]
    for outputs in (
        run(quantized, feeds),
        fused(quantized)[0].run(None, feeds),
        run_openvino(quantized, feeds)[0],
    ):
        assert ratio(outputs[0], expected) > 12
