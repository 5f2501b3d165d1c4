"""Segmentation from `images/` and `masks/`, against Pillow and ONNX Runtime."""

import numpy as np
import pytest
from PIL import Image

import tenon
from drawn import PALETTE, mean_iou, outside
from support import Graph, assert_close, normal, run, run_onnxruntime, tenon_json

SIZE = 16


def segmenter(kernel=3, classes=5, closing=None):
    g = Graph()
    x = g("Relu", g("Conv", g.input("x", ["batch", 3, SIZE, SIZE]), g.weight(12, 3, 1, 1), g.weight(12)))
    y = g("Conv", x, g.weight(classes, 12, kernel, kernel), g.weight(classes), pads=[kernel // 2] * 4)
    if closing:
        g(closing, y, **({"axis": 1} if closing == "Softmax" else {}))
    return g.model()


def save_palette(classes, path):
    mask = Image.fromarray(classes)
    mask.putpalette(PALETTE + [224] * 3 * 252)
    mask.save(path)


def write(folder, save=save_palette, count=24, classes=3, block=4):
    """Blocks whose brightest channel is their class. It gives the pictures' paths and their classes."""
    rng = np.random.default_rng(0)
    truth = rng.integers(classes, size=(count, 4, 4), dtype=np.uint8).repeat(block, 1).repeat(block, 2)
    for name in ("images", "masks"):
        (folder / name).mkdir()
    for index, own in enumerate(truth):
        Image.fromarray(np.uint8(30 + 200 * np.eye(3)[own])).save(folder / f"images/{index:02}.png")
        save(own, folder / f"masks/{index:02}.png")
    return sorted((folder / "images").iterdir()), truth


def save_void(classes, path):
    save_palette(np.where(np.eye(SIZE), 255, classes).astype(np.uint8), path)


def save_white(classes, path):
    Image.fromarray(255 * classes).save(path)


def save_colours(classes, path):
    Image.fromarray(np.uint8(PALETTE).reshape(-1, 3)[[0, 3, 2]][classes]).save(path)


@pytest.mark.parametrize(
    ("save", "classes", "model"),
    [
        (save_void, 3, {}),
        (save_palette, 3, {"kernel": 1, "closing": "Softmax"}),
        (save_white, 2, {"kernel": 5}),
        (save_white, 2, {"classes": 1, "closing": "Sigmoid"}),
        (save_colours, 3, {}),
    ],
)
def test_masks_are_learnt_and_written_as_they_were_given(save, classes, model, tmp_path):
    (paths, truth), out = write(tmp_path, save, classes=classes), tmp_path / "out.onnx"
    segmenter(**model).save(tmp_path / "model.onnx")
    plan = tenon_json("train", tmp_path / "model.onnx", "--data", tmp_path, "--out", out)["plan"]
    assert (plan["task"], plan["ignored"]) == ("segment", "255" if save is save_void else None)

    scores = outside(tenon.load(out), paths)
    found = scores.argmax(1) if scores.shape[1] > 1 else 1 * (scores[:, 0] > 0.5)
    counted = np.where(np.eye(SIZE) * (save is save_void), 255, truth)
    result = tenon_json("eval", out, "--data", tmp_path)
    assert result["miou"] == pytest.approx(mean_iou(found, counted), abs=1e-3) and result["miou"] > 0.9
    assert result["dice"] == pytest.approx(np.mean([2 / (1 + 1 / own["iou"]) for own in result["per_class"]]))

    tenon_json("run", out, tmp_path / "images", "--out", tmp_path / "found")
    (save_palette if save is save_void else save)(np.uint8(found[3]), tmp_path / "expected.png")
    written, expected = Image.open(tmp_path / "found/03.png"), Image.open(tmp_path / "expected.png")
    assert written.mode == expected.mode
    np.testing.assert_array_equal(written, expected)
    np.testing.assert_array_equal(written.convert("RGB"), expected.convert("RGB"))


def test_a_mask_has_its_picture_s_own_size_also_after_quantising(tmp_path):
    paths, truth = write(tmp_path, block=12)
    tenon.finetune(segmenter(), tmp_path).save(tmp_path / "out.onnx")
    tenon_json("quantize", tmp_path / "out.onnx", "--data", tmp_path, "--out", tmp_path / "int8.onnx")
    for name in ("out.onnx", "int8.onnx"):
        tenon_json("run", tmp_path / name, paths[0], "--out", tmp_path / "mask.png")
        assert np.mean(np.asarray(Image.open(tmp_path / "mask.png")) == truth[0]) > 0.9


def test_a_mask_follows_its_picture_through_augmentation_and_resizing(tmp_path):
    _, truth = write(tmp_path, block=8)
    data = tenon.data.Dataset(tmp_path)
    [(pixels, masks)] = data.batches(segmenter(), augment="flip,crop", preprocess="raw")
    np.testing.assert_array_equal(pixels.argmax(1), masks)
    assert np.mean(masks != truth[:, ::2, ::2]) > 0.2


def test_the_ignored_value_can_be_chosen(tmp_path):
    _, truth = write(tmp_path)
    [(_, masks)] = tenon.data.Dataset(tmp_path, ignore=2).batches(segmenter())
    np.testing.assert_array_equal(masks, np.where(truth == 2, -100, np.int64(truth)))


def test_classes_take_their_names_from_a_file(tmp_path):
    write(tmp_path)
    (tmp_path / "classes.txt").write_text("road\r\ncar\r\ntree\r\n")
    assert tenon.finetune(segmenter(), tmp_path, epochs=1).classes == ["road", "car", "tree"]


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda root: (root / "images/05.png").unlink(), "masks/05.png: this mask has no picture"),
        (lambda root: (root / "masks/05.png").unlink(), "images/05.png: this picture has no mask"),
        (lambda root: Image.new("L", (9, 7)).save(root / "masks/05.png"), "masks/05.png: the mask is 7x9"),
    ],
)
def test_a_mask_that_does_not_fit_is_named(spoil, message, tmp_path):
    write(tmp_path)
    spoil(tmp_path)
    with pytest.raises(tenon.Error, match=message):
        tenon.finetune(segmenter(), tmp_path)


def test_masks_are_measured_as_the_model_has_learnt_them(tmp_path, caplog):
    _, truth = write(tmp_path, save_void, classes=2)
    (tmp_path / "classes.txt").write_text("road\ncar")
    model = tenon.finetune(segmenter(), tmp_path, epochs=0)
    expected = tenon.evaluate(model, tmp_path)["confusion"]

    (tmp_path / "classes.txt").write_text("car\nroad")
    for index, own in enumerate(truth):
        save_void(1 - own, tmp_path / f"masks/{index:02}.png")
    assert tenon.evaluate(model, tmp_path)["confusion"] == expected

    (tmp_path / "classes.txt").unlink()
    for index, own in enumerate(truth):
        save_white(own, tmp_path / f"masks/{index:02}.png")
    for data in (tmp_path, tenon.data.Dataset(tmp_path)):
        assert [own["samples"] for own in tenon.evaluate(model, data)["per_class"]] == [(truth == 0).sum(), 0]
    tenon.finetune(model, tmp_path, epochs=0)
    assert "has learnt to ignore 255" in caplog.text


def test_a_head_that_is_the_sum_of_two_is_kept_or_replaced(tmp_path):
    write(tmp_path)
    for classes in (3, 5):
        g = Graph()
        x = g.input("x", ["batch", 3, SIZE, SIZE])
        maps = [(g("Relu", g("Conv", x, g.weight(width, 3, 1, 1))), width) for width in (4, 9)]
        g("Add", *(g("Conv", own, g.weight(classes, width, 1, 1), g.weight(classes)) for own, width in maps))
        assert tenon.evaluate(tenon.finetune(g.model(), tmp_path, epochs=1), tmp_path)["miou"] > 0.9
        assert run(g.model().replace_head(2), normal(1, 3, SIZE, SIZE))[0].shape == (1, 2, SIZE, SIZE)
        if classes == 3:
            # With its head frozen and no epochs, nothing is learnt.
            same, x = tenon.finetune(g.model(), tmp_path, epochs=0, freeze="head.*"), normal(2, 3, SIZE, SIZE)
            assert_close(run_onnxruntime(same.to_bytes(), {"x": x})[0], run(g.model(), x)[0])


def test_a_value_that_was_never_trained_is_named(tmp_path):
    write(tmp_path)
    model = tenon.finetune(segmenter(), tmp_path, epochs=1)
    Image.new("L", (SIZE, SIZE), 7).save(tmp_path / "masks/05.png")
    with pytest.raises(tenon.Error, match=r"masks/05.png: .*7"):
        tenon.evaluate(model, tmp_path)
