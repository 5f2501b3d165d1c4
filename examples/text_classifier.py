"""Puts a pooled head on a pretrained text encoder, and fine-tunes both on labelled sentences.

pip install tokenizers
python examples/text_classifier.py reviews.csv     # with the columns `text` and `label`
"""

import argparse
import csv
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer

import tenon
from tenon import nn


def with_head(encoder: tenon.Model, classes: int) -> tenon.Model:
    ids, mask = (nn.input(name, ["batch", "tokens"], "int64") for name in ("input_ids", "attention_mask"))
    known = {"input_ids": ids, "attention_mask": mask, "token_type_ids": ids * 0}
    states = encoder.cut(outputs=[encoder.outputs[0].name])(*(known[port.name] for port in encoder.inputs))
    weights = mask.astype("float32")[:, :, None]
    pooled = (states * weights).sum(axis=1) / weights.sum(axis=1)
    return nn.model([ids, mask], {"logits": nn.Dense(classes, name="head")(pooled)})


def encode(tokenizer: Tokenizer, texts: list[str]) -> dict[str, NDArray[np.int64]]:
    encodings = tokenizer.encode_batch(texts)
    return {
        "input_ids": np.array([encoding.ids for encoding in encodings], np.int64),
        "attention_mask": np.array([encoding.attention_mask for encoding in encodings], np.int64),
    }


def main(arguments: list[str] | None = None) -> float:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--encoder", default="hf:Xenova/all-MiniLM-L6-v2/onnx/model.onnx")
    parser.add_argument(
        "--tokenizer", default="Xenova/all-MiniLM-L6-v2", help="a repository, or a tokenizer.json"
    )
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--lr", type=float, default=1e-4)
    parser.add_argument("--out", default="text.onnx")
    options = parser.parse_args(arguments)

    load = Tokenizer.from_file if Path(options.tokenizer).is_file() else Tokenizer.from_pretrained
    tokenizer = load(options.tokenizer)
    # Each length gets a program of its own, so keep them few.
    tokenizer.enable_padding(pad_to_multiple_of=16)
    tokenizer.enable_truncation(128)

    with options.data.open(newline="", encoding="utf-8-sig") as file:
        rows = [(row["text"], row["label"]) for row in csv.DictReader(file)]
    rows = [rows[index] for index in np.random.default_rng(0).permutation(len(rows))]
    classes = sorted({label for _, label in rows})
    batches = [
        (encode(tokenizer, [text for text, _ in part]), np.array([classes.index(label) for _, label in part]))
        for part in (rows[start : start + 16] for start in range(0, len(rows), 16))
    ]
    held_out = max(1, len(batches) // 5)

    model = with_head(tenon.load(options.encoder), len(classes))
    trainer = tenon.Trainer(model, optimizer=tenon.optim.AdamW(options.lr))
    trainer.fit(batches[held_out:], epochs=options.epochs)
    trainer.model.save(options.out)
    accuracy = float(trainer.evaluate(batches[:held_out])["top1"])
    print(f"{accuracy:.1%} of the held-out sentences are right; the classes are {classes}")
    return accuracy


if __name__ == "__main__":
    main()
