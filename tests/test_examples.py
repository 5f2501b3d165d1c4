"""The examples, at a small size, and the captioner at its full one."""

import hashlib
import itertools
import subprocess
import sys

import numpy as np
import pytest
import tokenizers

import captioner
import stepwise_lstm
import tenon
import text_classifier
import unet
from support import normal
from tenon import nn
from test_nn import checked


def test_the_small_captioner_describes_unseen_pictures(tmp_path):
    assert captioner.main(["--out", str(tmp_path / "captioner.onnx")]) >= 0.9


def test_the_captioner_takes_a_pretrained_encoder(tmp_path):
    image = nn.input("image", ["batch", 3, 32, 32])
    nn.model(image, nn.Dense(3)(captioner.small_encoder(image).named("top"))).save(tmp_path / "encoder.onnx")
    arguments = ["--encoder", str(tmp_path / "encoder.onnx"), "--layer", "top", "--steps", "2"]
    captioner.main([*arguments, "--out", str(tmp_path / "captioner.onnx")])
    assert "conv.weight" in tenon.load(tmp_path / "captioner.onnx").parameters()


def test_the_stepwise_lstm_learns():
    assert stepwise_lstm.main([]) >= 0.95


def test_the_unet_learns_and_takes_any_size(tmp_path):
    assert unet.main(["--steps", "200", "--out", str(tmp_path / "unet.onnx")]) >= 0.7
    assert checked(tenon.load(tmp_path / "unet.onnx"), {"image": normal(1, 3, 20, 44)})[0].shape == (
        1,
        4,
        20,
        44,
    )


def reviews(folder):
    """Writes a CSV of sentences, and gives their words."""
    things = ["film", "meal", "hotel", "book", "concert", "trip", "game", "lecture"]
    opinions = {
        "good": ["wonderful", "great", "superb", "lovely"],
        "bad": ["awful", "dull", "terrible", "poor"],
    }
    forms = ["the {0} was {1}", "what a {1} {0}", "a {1} {0} i thought"]
    rows = [
        f"{form.format(thing, word)},{label}"
        for label, words in opinions.items()
        for form, thing, word in itertools.product(forms, things, words)
    ]
    (folder / "reviews.csv").write_text("\n".join(["text,label", *rows]))
    return sorted({word for row in rows for word in row.split(",")[0].split()})


def test_the_text_classifier_learns_on_a_small_encoder(tmp_path):
    vocabulary = {word: index for index, word in enumerate(["[PAD]", *reviews(tmp_path)])}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, "[PAD]"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    ids, mask = (nn.input(name, ["batch", "length"], "int64") for name in ("input_ids", "attention_mask"))
    x = nn.Embedding(len(vocabulary), 16)(ids)
    nn.model([ids, mask], nn.LayerNorm()(x + nn.Attention(2)(x, mask=mask))).save(tmp_path / "encoder.onnx")
    files = {"--encoder": "encoder.onnx", "--tokenizer": "tokenizer.json", "--out": "text.onnx"}
    arguments = [f"{flag}={tmp_path / name}" for flag, name in files.items()]
    assert (
        text_classifier.main([str(tmp_path / "reviews.csv"), "--lr", "0.02", "--epochs", "5", *arguments])
        >= 0.95
    )


@pytest.mark.long
def test_the_text_classifier_learns_on_minilm(tmp_path):
    reviews(tmp_path)
    assert text_classifier.main([str(tmp_path / "reviews.csv"), "--out", str(tmp_path / "text.onnx")]) >= 0.95


def full_captioner(is_small):
    """ResNet-18 at 256×256, an embedding of 32, an LSTM of 512 and 2,000 words, or a small encoder."""
    image = nn.input("image", ["batch", 3, *([16, 16] if is_small else [256, 256])])
    encoder = captioner.small_encoder if is_small else tenon.load("zoo:resnet18").cut(outputs=["global_pool"])
    return captioner.captioner(image, encoder(image), words=2000, width=32, units=512)


SIZES = [pytest.param(True, id="small"), pytest.param(False, id="resnet18", marks=pytest.mark.long)]


@pytest.mark.parametrize("is_small", SIZES)
def test_the_saved_captioner_keeps_its_mask_and_takes_any_length(is_small):
    model, rng = full_captioner(is_small), np.random.default_rng(0)
    pictures, captions = normal(24, *model.inputs[0].shape[1:]), rng.integers(3, 2000, (24, 20))
    captions[::2, 15:] = 0
    trainer = tenon.Trainer(model, tenon.losses.CrossEntropy(ignore_index=0), tenon.optim.Adam(1e-3))
    losses = [
        trainer.step({"image": pictures, "tokens": nn.shift_right(captions, 1)}, captions) for _ in range(4)
    ]
    assert losses == sorted(losses, reverse=True)
    for length in (1, 20, 37):
        tokens = rng.integers(1, 2000, (3, length))
        tokens[0, length // 2 :] = tokens[1, length // 3 : length // 2] = 0
        (scores,) = checked(trainer.model, {"image": pictures[:3], "tokens": tokens})
    assert np.array_equal(scores[1, 17], scores[1, 11])
    assert not np.array_equal(scores[1, 18], scores[1, 11])


@pytest.mark.parametrize("is_small", SIZES)
def test_fresh_processes_save_the_same_bytes(is_small, tmp_path):
    path, hashes = tmp_path / "captioner.onnx", set()
    program = f"import test_examples; test_examples.full_captioner({is_small}).save({str(path)!r})"
    for _ in range(3 if is_small else 50):
        subprocess.run([sys.executable, "-c", program], check=True)
        hashes.add(hashlib.sha256(path.read_bytes()).hexdigest())
    assert len(hashes) == 1
