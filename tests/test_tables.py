"""Labels and numbers from a CSV, against ONNX Runtime and sums by hand."""

import csv
import json

import numpy as np
import pytest
from PIL import Image

import tenon
from drawn import auroc, outside
from support import Graph, small_cnn, tenon_json, write_csv

COLOURS = ["blue", "green", "red"]
COUNT = 120


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Each picture is tagged with the channels that are bright in it. Four in a row are of one patient."""
    folder, rng = tmp_path_factory.mktemp("tables"), np.random.default_rng(0)
    (folder / "pictures").mkdir()
    for index, level in enumerate(levels()):
        pixels = np.clip(level[::-1] + rng.normal(0, 8, (8, 8, 3)), 0, 255).astype(np.uint8)
        Image.fromarray(pixels).save(folder / f"pictures/{index}.png")
    small_cnn(classes=5).model().save(folder / "model.onnx")
    return folder


def levels():
    rng = np.random.default_rng(1)
    return rng.uniform(30, 90, (COUNT, 3)) + 130 * rng.integers(2, size=(COUNT, 3))


def table(folder, name, titles, cells):
    return write_csv(
        folder / name, ["path", *titles], [[f"pictures/{at}.png", *row] for at, row in enumerate(cells)]
    )


def pictures(folder):
    return [folder / f"pictures/{index}.png" for index in range(COUNT)]


def tag_lists():
    return [["|".join(np.array(COLOURS)[row > 128]) or "none"] for row in levels()]


def train(folder, data, *flags, model="model.onnx"):
    out = data.with_suffix(".onnx")
    return tenon_json("train", folder / model, "--data", data, "--out", out, "--epochs", 2, *flags)[
        "plan"
    ], out


def test_tags_and_columns_of_flags_train_the_same_labeller(folder):
    holds = levels() > 128
    tags, flags = (
        table(folder, "tags.csv", ["tags"], tag_lists()),
        table(folder, "flags.csv", COLOURS, 1 * holds),
    )
    (plan, path), (_, twin) = train(folder, tags), train(folder, flags)
    assert (plan["task"], plan["loss"], plan["classes"]) == ("multilabel", "binary_cross_entropy", COLOURS)
    assert path.read_bytes() == twin.read_bytes()

    model, result = tenon.load(path), tenon_json("eval", path, "--data", tags)
    assert (model.task, model.classes) == ("multilabel", COLOURS)
    chances = 1 / (1 + np.exp(-outside(model, pictures(folder)).astype(float)))
    chosen = chances >= json.loads(model.metadata["tenon.thresholds"])
    for label, own in enumerate(result["per_class"]):
        hits = (chosen & holds)[:, label].sum()
        assert own["auroc"] == pytest.approx(auroc(chances[:, label], holds[:, label]))
        assert own["f1"] == pytest.approx(2 * hits / (chosen[:, label].sum() + holds[:, label].sum()))
    assert result["auroc"] > 0.95

    ran = tenon_json("run", path, *pictures(folder)[:9])["pictures"]
    assert [sorted(each["labels"]) for each in ran] == [list(np.array(COLOURS)[row]) for row in chosen[:9]]
    small = tenon_json("quantize", path, "--data", tags, "--out", folder / "int8.onnx", "--max-drop", 2)
    assert tenon.load(small["out"]).task == "multilabel"
    assert tenon.evaluate(tenon.load(small["out"]), flags)["auroc"] > result["auroc"] - 0.02


@pytest.mark.parametrize("closing", [None, "Softmax"])
def test_numbers_come_out_in_their_own_units(closing, folder, tmp_path):
    truth = levels()[:, :2] * [1000, 0.001] + [50000, 0]
    data, g = table(folder, "numbers.csv", ["price", "=depth"], truth), small_cnn(classes=2)
    if closing:
        g(closing, "y")
    model = tenon.finetune(g.model(), data, epochs=2)
    assert model.task == "regress"
    errors, result = outside(model, pictures(folder)) - truth, tenon.evaluate(model, data)
    assert np.all(np.abs(errors).mean(0) < 0.25 * truth.std(0))
    assert [own["mae"] for own in result["per_target"]] == pytest.approx(np.abs(errors).mean(0), rel=1e-3)
    assert result["rmse"] == pytest.approx(np.sqrt(np.mean(errors**2)), rel=1e-3)

    model.save(tmp_path / "model.onnx")
    tenon_json("run", tmp_path / "model.onnx", pictures(folder)[0], "--out", tmp_path / "out.csv")
    header, row = csv.reader((tmp_path / "out.csv").read_text().splitlines())
    assert header == ["path", "price", "'=depth"]
    assert np.float64(row[1:]) == pytest.approx(truth[0] + errors[0], rel=1e-4)


def test_a_group_stays_on_one_side_of_the_split(folder):
    rows = [[f"p{at // 4}", at // 4 + 0.5] for at in range(COUNT)]
    path = table(folder, "groups.csv", ["Patient", "dose"], rows)
    model = tenon.load(folder / "model.onnx")
    for seed in range(5):
        parts = tenon.data.Dataset(path, group_by="patient").split(0.2, seed)
        rest, held = ({dose for _, y in part.batches(model) for dose in y.ravel()} for part in parts)
        assert not rest & held and (len(rest), len(held)) == (24, 6)
    assert train(folder, path, "--group-by", "patient")[0]["groups"] == {"train": 27, "validation": 3}


def test_whole_numbers_are_classes_or_amounts_as_the_user_says(folder):
    path = table(folder, "whole.csv", ["grade"], [[10 + at % 40] for at in range(COUNT)])
    with pytest.raises(tenon.Error, match="classes or amounts(.|\n)*--task"):
        tenon.data.Dataset(path)
    assert len(tenon.data.Dataset(path, task="classify").classes) == 40
    assert tenon.data.Dataset(path, task="regress").names == ["grade"]


def test_spellings_of_one_label_are_one_class(folder, caplog):
    rows = [["cat"], ["cat"], ["Cat."], ["ｃａｔ"], ["dog"]]
    assert tenon.data.Dataset(table(folder, "spelt.csv", ["label"], rows)).labels == [0, 0, 0, 0, 1]
    assert "taken as one class" in caplog.text


PLAIN = "path,width,mass\npictures/0.png,1.5,1200.25\npictures/1.png,-2.25,3\n"


@pytest.mark.parametrize(
    "contents",
    [
        "\ufeff" + PLAIN.replace("\n", "\r\n"),
        PLAIN.replace(",", ";").replace(".25", ",25").replace(".5", ",5"),
        PLAIN.replace("1.5", '"1,5"').replace("1200.25", '"1.200,25"').replace("-2.25", '"-2,25"'),
        "Parts, measured in May\n\n" + PLAIN.replace("\n", "\n,,\n\n"),
        PLAIN.replace("/", "\\"),
        PLAIN.upper(),
    ],
)
def test_a_table_reads_the_same_however_it_is_saved(contents, folder, tmp_path):
    (tmp_path / "pictures").symlink_to(folder / "pictures")
    (tmp_path / "table.csv").write_bytes(contents.encode())
    data = tenon.data.Dataset(tmp_path / "table.csv")
    [(_, targets)] = data.batches(tenon.load(folder / "model.onnx"))
    assert [name.lower() for name in data.names] == ["width", "mass"]
    assert targets.tolist() == [[1.5, 1200.25], [-2.25, 3]]


@pytest.mark.parametrize(
    ("titles", "rows", "message"),
    [
        (["mass"], [[1.5], [2.5], ["12 kg"]], "line 4: under `mass`: `12 kg` is not a number"),
        (["mass"], [[1.5], [""], [2.5]], "line 3: the cell for `mass` is empty"),
        (["cat", "dog"], [[0, 1], [1, 0], [1, 2]], "line 4: `2`, under `dog`, is neither 0 nor 1"),
        (["tags"], [["a|b"], [""], ["a"]], "line 3: the cell for `tags` is empty"),
        (["mass"], [[1.5]] * (COUNT + 1), f"line {COUNT + 2}: there is no file `pictures/{COUNT}.png`"),
    ],
)
def test_a_bad_cell_is_named_with_its_line(titles, rows, message, folder):
    with pytest.raises(tenon.Error, match=f"bad.csv: {message}"):
        tenon.data.Dataset(table(folder, "bad.csv", titles, rows))


def test_a_tag_that_was_never_trained_is_named_with_its_line(folder):
    model = tenon.finetune(
        tenon.load(folder / "model.onnx"), table(folder, "own.csv", ["tags"], tag_lists()), epochs=0
    )
    with pytest.raises(tenon.Error, match="new.csv: line 3: the model has no label named `pink`"):
        tenon.evaluate(model, table(folder, "new.csv", ["tags"], [["red"], ["red|pink"]]))


def test_a_trainer_refuses_numbers_for_its_default_loss(folder):
    data, model = table(folder, "masses.csv", ["a", "b"], levels()[:, :2]), small_cnn(classes=2).model()
    with pytest.raises(tenon.Error, match="give it the loss `mse`"):
        tenon.Trainer(model).fit(data)


def test_arrays_are_never_flipped(folder, tmp_path):
    x = np.random.default_rng(0).random((40, 3, 8, 8), np.float32)
    np.savez(tmp_path / "data.npz", x=x, y=x[:, 0, :, 0].mean(1, keepdims=True))
    plan, _ = train(folder, tmp_path / "data.npz", "--augment", "flip,crop")
    assert (plan["task"], plan["augment"]) == ("regress", "none")


@pytest.mark.parametrize("kind", ["boxes", "candidates", "grids"])
def test_a_detector_is_sent_to_a_loss_of_one_s_own(kind, folder):
    g = Graph()
    x = g.input("x", [1, 3, 32, 32])
    fine, coarse = (g("Conv", x, g.weight(24, 3, 1, 1), strides=[stride] * 2) for stride in (2, 4))
    outputs = [fine, coarse]
    if kind == "boxes":
        outputs = [
            g("Reshape", fine, [1, -1, 6], out="scores"),
            g("Reshape", coarse, [1, -1, 4], out="boxes"),
        ]
    if kind == "candidates":
        outputs = [g("Concat", *(g("Reshape", each, [1, 24, -1]) for each in outputs), axis=2)]
    data = table(folder, "classes.csv", ["label"], [["ab"[at % 2]] for at in range(20)])
    for job in (tenon.finetune, tenon.evaluate):
        with pytest.raises(tenon.Error, match="looks like a detector(.|\n)*a loss of your own"):
            job(g.model(*outputs), data)
