"""`embed_preprocessing`, against Tenon's own preparation of the same files, in both runtimes."""

import json

import numpy as np
import onnx
import pytest
from PIL import Image

import tenon
from n2d2_support import command
from support import Graph, assert_close, load, run, run_onnxruntime, small_cnn

# Wide, tall, smaller, exact, a line, a pixel, and two whose margins and sides fall on ties.
SIZES = [(37, 90), (121, 50), (5, 7), (12, 16), (1, 40), (1, 1), (24, 34), (9, 32)]


def noise(height, width, seed=0):
    return np.random.default_rng([height, width, seed]).integers(0, 256, (height, width, 3), np.uint8)


@pytest.fixture(scope="module")
def pictures(tmp_path_factory):
    """A folder with a class for each size, in their order."""
    folder = tmp_path_factory.mktemp("pictures")
    for number, size in enumerate(SIZES):
        (folder / str(number)).mkdir()
        Image.fromarray(noise(*size)).save(folder / str(number) / "noise.png")
    return folder


def mirror(shape, dtype=np.float32):
    """A model that gives what it gets, in an old opset."""
    g = Graph(opset=11)
    g("Identity", g.input("x", shape, dtype))
    proto = g.proto()
    proto.graph.output[0].type.CopyFrom(proto.graph.input[0].type)
    return load(proto)


@pytest.mark.parametrize(
    ("shape", "dtype", "options", "level"),
    [
        (["n", 3, "h", "w"], np.float32, {"preprocess": "imagenet", "resize": "crop"}, 1 / 57),
        (["n", 3, 12, 16], np.float32, {"preprocess": "caffe", "resize": "pad"}, 1),
        (["n", 12, 16, 3], np.float32, {"preprocess": "imagenet", "bgr": True, "resize": "stretch"}, 1 / 57),
        ([1, 8, 8, 3], np.uint8, {"resize": "pad"}, 1),
        (["n", 1, 12, 16], np.float32, {"preprocess": "signed", "resize": "pad"}, 1 / 127),
        (["n", 12, 16, 1], np.int8, {"resize": "crop"}, 1),
        (["n", 12, 16], np.float64, {"resize": "stretch"}, 1 / 254),
    ],
)
def test_the_graph_prepares_pictures_as_tenon_does(shape, dtype, options, level, pictures):
    model = mirror(shape, dtype)
    embedded = model.embed_preprocessing(size=(12, 16), **options)
    onnx.checker.check_model(embedded.to_bytes(), full_check=True)
    batches = tenon.data.Dataset(pictures).batches(model, 1, size=(12, 16), **options)
    means = []
    for size, (expected, _) in zip(SIZES, batches, strict=True):
        feeds = {"picture": noise(*size)[None]}
        for [actual] in (run(embedded, feeds), run_onnxruntime(embedded.to_bytes(), feeds)):
            assert actual.dtype == dtype and actual.ndim == len(shape)
            errors = np.abs(actual.reshape(expected.shape) - expected)
            assert errors.max() <= level, size
            means.append(errors.mean())
    # Only ties are rounded differently.
    assert np.mean(means) < 0.1 * level


def test_a_flat_grey_model_takes_one_channel_or_three_in_any_batch():
    embedded = mirror(["n", 64]).embed_preprocessing(preprocess="raw")
    grey = np.stack([noise(20, 20, seed)[..., :1] for seed in range(2)])
    expected = [np.ravel(Image.fromarray(one[..., 0]).resize((8, 8), Image.BILINEAR)) for one in grey]
    for model in (embedded, embedded.simplify()):
        for picture in (grey, grey.repeat(3, axis=3)):
            [actual] = run_onnxruntime(model.to_bytes(), {"picture": picture})
            np.testing.assert_allclose(actual, expected, atol=1)
    assert not embedded.parameters()


@pytest.mark.parametrize("resize", ["crop", "pad"])
def test_the_commands_dont_preprocess_twice(resize, pictures, tmp_path):
    model = small_cnn(classes=len(SIZES)).model()
    model.save(tmp_path / "plain.onnx")
    flags = f"--preprocess imagenet --bgr --resize {resize}"
    command(tmp_path, f"edit plain.onnx --embed-preprocessing {flags} --simplify --out whole.onnx")
    for name, own in [("plain", flags), ("whole", "")]:
        command(tmp_path, f"run {name}.onnx {pictures} {own} --out {name}.npz")
    expected = np.load(tmp_path / "plain.npz")["y"]
    assert_close(np.load(tmp_path / "whole.npz")["y"], expected)
    outside = [run_onnxruntime(tmp_path / "whole.onnx", {"picture": noise(*size)[None]}) for size in SIZES]
    assert_close(np.concatenate([scores for [scores] in outside]), expected, share=0.01)
    scores = json.loads(command(tmp_path, f"eval whole.onnx --data {pictures} --json").stdout)
    assert np.argmax(scores["confusion"], axis=1).tolist() == expected.argmax(axis=1).tolist()


def test_it_adds_no_parameters_and_refuses_what_makes_no_sense(tmp_path):
    model = small_cnn().model()
    embedded = model.embed_preprocessing(preprocess="imagenet")
    assert list(embedded.parameters()) == list(model.parameters())
    with pytest.raises(tenon.Error, match="in the graph already"):
        embedded.embed_preprocessing()
    with pytest.raises(tenon.Error, match="is no picture"):
        mirror(["n", 5]).embed_preprocessing()
    assert "--embed-preprocessing" in command(tmp_path, "edit a.onnx --simplify --size 8 --out b", 2).stderr
