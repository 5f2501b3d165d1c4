"""Edits and files, checked by running the result in ONNX Runtime."""

import numpy as np
import onnx
import pytest

import tenon
from support import assert_close, normal, run, run_onnxruntime, small_cnn

PICTURES = normal(4, 3, 8, 8)


def output(model, x):
    return run_onnxruntime(model.to_bytes(), {model.inputs[0].name: x})[0]


def test_the_two_sides_of_a_cut_make_the_whole():
    model = small_cnn().model()
    body, head = model.cut(outputs=["features"]), model.cut(inputs="features")
    assert body.outputs[0].shape == head.inputs[0].shape == ["batch", 8]
    assert list(head.parameters()) == ["fc.weight", "fc.bias"]
    assert_close(output(head, output(body, PICTURES)), output(model, PICTURES))


def test_a_new_head_keeps_the_features():
    model = small_cnn().model()
    edited = model.replace_head(7)
    assert output(edited, PICTURES).shape == (4, 7) and output(model, PICTURES).shape == (4, 3)
    assert np.array_equal(*(output(m.cut(outputs=["features"]), PICTURES) for m in (model, edited)))


def test_an_input_takes_another_shape():
    edited = small_cnn(batch=1).model().with_input_shape({"x": ["n", 3, np.int64(12), 12]})
    assert (edited.inputs[0].shape, edited.outputs[0].shape) == (["n", 3, 12, 12], ["n", 3])
    assert_close(
        output(edited, normal(5, 3, 12, 12)), output(small_cnn(size=12).model(), normal(5, 3, 12, 12))
    )


def test_the_summary_lists_the_layers():
    summary = small_cnn().model().summary()
    assert (
        all(word in summary for word in ("Conv", "BatchNormalization", "Gemm")) and repr(summary) == summary
    )


@pytest.fixture(params=[True, False], ids=["one file", "a file for each"])
def external(request, tmp_path):
    path = tmp_path / "model" / "m.onnx"
    path.parent.mkdir()
    options = {"all_tensors_to_one_file": request.param, "location": "weights.bin", "size_threshold": 0}
    onnx.save(small_cnn().proto(), path, save_as_external_data=True, **options)
    return path


def test_external_weights_are_read_and_outlive_their_files(external, tmp_path):
    model, [expected] = tenon.load(external), run_onnxruntime(external, {"x": PICTURES})
    model.save(tmp_path / "copy.onnx")
    for path in external.parent.iterdir():
        path.unlink()
    assert_close(run(model, PICTURES)[0], expected)
    assert_close(run_onnxruntime(tmp_path / "copy.onnx", {"x": PICTURES})[0], expected)


@pytest.mark.parametrize("damage", [lambda path: path.unlink(), lambda path: path.write_bytes(b"short")])
def test_damaged_external_weights_are_named(external, damage):
    weights = min(path for path in external.parent.iterdir() if path != external)
    damage(weights)
    with pytest.raises(tenon.Error, match=weights.name):
        tenon.load(external)


def test_external_weights_stay_in_the_models_folder(external):
    proto = onnx.load(external, load_external_data=False)
    location = proto.graph.initializer[0].external_data[0]
    (external.parents[1] / "outside.bin").write_bytes((external.parent / location.value).read_bytes())
    location.value = "../outside.bin"
    external.write_bytes(proto.SerializeToString())
    with pytest.raises(tenon.Error, match="outside.bin"):
        tenon.load(external)
