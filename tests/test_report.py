"""The page of `--report`, read by Python's HTML parser."""

import base64
import io
from html.parser import HTMLParser

import numpy as np
import pytest
from PIL import Image

import tenon
import test_masks
import test_text
from drawn import outside
from runs import network, write_job
from support import tenon_json, write_csv

HOSTILE = "<img src=x onerror=alert(1)>&amp;\"'"


class Page(HTMLParser):
    """Each element, with its attributes and the text right after its start."""

    def __init__(self, path):
        super().__init__()
        self.elements = []
        self.feed(path.read_text(encoding="utf-8"))
        for tag, attributes, _ in self.elements:
            assert tag not in ("script", "link", "iframe") and "onerror" not in attributes
            assert attributes.get("src", "data:").startswith("data:") and "href" not in attributes

    def handle_starttag(self, tag, attributes):
        self.elements.append([tag, dict(attributes), ""])

    def handle_data(self, data):
        if self.elements:
            self.elements[-1][2] += data

    def texts(self, wanted):
        return [text.strip() for tag, _, text in self.elements if tag == wanted]

    def attributes(self, wanted):
        return [attributes for tag, attributes, _ in self.elements if tag == wanted]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    words = write_job(folder)
    (folder / "data/1").rename(folder / "data" / HOSTILE)
    for path in list(folder.glob("data/*/*")):
        path.rename(path.with_stem(HOSTILE + path.stem))
    tenon_json(*words, "--epochs", 3, "--out", folder / "out.onnx", "--report", folder / "train.html")
    return folder


def test_training_shows_its_curves_and_names_stay_text(trained):
    page = Page(trained / "train.html")
    assert page.texts("h2") == ["Curves", "Confusion", "Classes", "Worst mistakes", "Plan"]
    assert [len(line["points"].split()) for line in page.attributes("polyline")] == [4, 4, 4]
    assert HOSTILE in page.texts("th") and all(name.startswith(HOSTILE) for name in page.texts("small"))


def test_the_matrix_and_the_worst_mistakes_are_the_model_s_own(trained, tmp_path):
    network().save(tmp_path / "untrained.onnx")
    flags = ["--data", trained / "data", "--preprocess", "signed"]
    result = tenon_json("eval", tmp_path / "untrained.onnx", *flags, "--report", tmp_path / "eval.html")
    page = Page(tmp_path / "eval.html")
    assert [int(cell.replace("·", "0")) for cell in page.texts("td")[:9]] == np.ravel(
        result["confusion"]
    ).tolist()

    paths = sorted(trained.glob("data/*/*"))
    pixels = np.stack([np.asarray(Image.open(path)) for path in paths])
    logits = tenon.Session(network()).run(None, np.float32(pixels / 127.5 - 1).transpose(0, 3, 1, 2))[0]
    truth = np.array([result["classes"].index(path.parent.name) for path in paths])
    own = (np.exp(logits) / np.exp(logits).sum(1, keepdims=True))[np.arange(len(paths)), truth]
    worst = [index for index in own.argsort() if logits[index].argmax() != truth[index]][:24]
    shown = [
        Image.open(io.BytesIO(base64.b64decode(img["src"].split(",")[1]))) for img in page.attributes("img")
    ]
    np.testing.assert_array_equal(np.stack(shown), pixels[worst])


def test_quantising_shows_each_layer_s_error(trained, tmp_path):
    flags = ["--data", trained / "data", "--out", tmp_path / "int8.onnx", "--report", tmp_path / "int8.html"]
    layers = tenon_json("quantize", trained / "out.onnx", *flags)["layers"]
    ratios = [f"{layer['signal_to_noise']:.1f} dB" for layer in layers if layer["signal_to_noise"]]
    assert ratios and [cell for cell in Page(tmp_path / "int8.html").texts("td") if "dB" in cell] == ratios
    assert ".html" in tenon_json(
        "quantize", trained / "out.onnx", *flags[:-1], tmp_path / "int8.onnx", status=2
    )


def test_every_task_has_a_page(trained, tmp_path):
    report, paths = tmp_path / "page.html", sorted(trained.glob("data/*/*"))
    for title, cell, section in [
        ("tags", lambda at: f"a{at % 2}|b{at % 3}", "Labels"),
        ("mass", lambda at: at / 7, "Numbers"),
    ]:
        table = write_csv(
            tmp_path / "table.csv", ["path", title], [(path, cell(at)) for at, path in enumerate(paths)]
        )
        model = tenon.finetune(network(), table, epochs=1, report=report)
        assert {section, "Worst mistakes"} <= set(Page(report).texts("h2"))
    tenon.evaluate(model, table, report=report)
    errors = np.abs(outside(model, paths)[:, 0] - np.arange(len(paths)) / 7)
    assert Page(report).texts("small")[0] == paths[errors.argmax()].name

    test_masks.write(tmp_path)
    tenon.finetune(test_masks.segmenter(), tmp_path, epochs=0, report=report)
    assert "Mean IoU" in Page(report).texts("dt")

    test_text.word_pieces().save(str(tmp_path / "tokenizer.json"))
    table = write_csv(
        tmp_path / "texts.csv", ["text", "label"], [(HOSTILE, "ab"[at % 2]) for at in range(12)]
    )
    tenon.finetune(test_text.encoder().with_tokenizer(tmp_path), table, epochs=0, report=report)
    assert set(Page(report).texts("blockquote")) == {HOSTILE}
