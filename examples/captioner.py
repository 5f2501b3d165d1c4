"""Grafts an LSTM onto an image encoder, trains it to describe pictures, and saves it as ONNX.

python examples/captioner.py                                      # a small encoder, in seconds
python examples/captioner.py --encoder zoo:resnet18 --size 64     # a pretrained one
"""

import argparse

import numpy as np
from numpy.typing import NDArray

import tenon
from shapes import COLOURS, SHAPES, scene
from tenon import nn

WORDS = ["<pad>", "<start>", "<end>", "left", "of", *COLOURS, *SHAPES]
PAD, START, END = range(3)


def small_encoder(image: nn.Symbol) -> nn.Symbol:
    for filters in (16, 32, 32):
        image = nn.max_pool(nn.relu(nn.BatchNorm()(nn.Conv(filters, 3, bias=False)(image))))
    # The largest of each column keeps what is on the left apart from what is on the right.
    return image.max(axis=2).flatten()


def pretrained_encoder(source: str, layer: str, image: nn.Symbol) -> nn.Symbol:
    """A classifier up to one of its layers. Its pooling would forget left and right, so cut before that."""
    features: nn.Symbol = tenon.load(source).cut(outputs=[layer])(image)
    return features.flatten()


def captioner(image: nn.Symbol, features: nn.Symbol, words: int, width: int, units: int) -> tenon.Model:
    """From a picture and the words so far to the scores of each next word. Padding is skipped."""
    tokens = nn.input("tokens", ["batch", "time"], "int64")
    embedded = nn.Embedding(words, width, padding=PAD, name="embedding")(tokens)
    steps = nn.concat([embedded, features.repeat_for(tokens)])
    outputs, _ = nn.LSTM(units, name="decoder")(steps, mask=tokens != PAD)
    return nn.model([image, tokens], {"scores": nn.Dense(words, name="words")(outputs)})


def batch(rng: np.random.Generator, count: int, size: int) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
    pictures, captions, _ = zip(*(scene(rng, size) for _ in range(count)), strict=True)
    return np.stack(pictures), np.array([[*map(WORDS.index, caption.split()), END] for caption in captions])


def main(arguments: list[str] | None = None) -> float:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--encoder", help="an image classifier to graft onto; by default, a small new one")
    parser.add_argument("--layer", default="layer2", help="where to cut it; `tenon inspect` lists the names")
    parser.add_argument("--size", type=int, default=32)
    parser.add_argument("--steps", type=int, default=500)
    parser.add_argument("--out", default="captioner.onnx")
    options = parser.parse_args(arguments)

    image = nn.input("image", ["batch", 3, options.size, options.size])
    features = (
        pretrained_encoder(options.encoder, options.layer, image) if options.encoder else small_encoder(image)
    )
    model = captioner(image, nn.LayerNorm()(nn.Dense(64)(features)), len(WORDS), width=16, units=64)

    rng, lr = np.random.default_rng(0), 1e-3 if options.encoder else 5e-3
    loss = tenon.losses.CrossEntropy(ignore_index=PAD)
    trainer = tenon.Trainer(model, loss, tenon.optim.Adam(lr))
    for step in range(options.steps):
        trainer.lr = lr * min(1, 2 * (1 - step / options.steps))
        pictures, captions = batch(rng, 32, options.size)
        # Teacher forcing: each step is told the true word before it.
        value = trainer.step({"image": pictures, "tokens": nn.shift_right(captions, START)}, captions)
        if step % 100 == 0:
            print(f"step {step}: loss {value:.3f}")
    trainer.model.save(options.out)

    pictures, captions = batch(rng, 200, options.size)
    written = nn.Decoder(tenon.load(options.out), "tokens").generate(pictures, start=START, end=END)
    for caption in written[:3]:
        print(" ".join(WORDS[word] for word in caption))
    exact = float(np.mean([found == list(true[:-1]) for found, true in zip(written, captions, strict=True)]))
    print(f"{exact:.1%} of unseen pictures are described exactly")
    return exact


if __name__ == "__main__":
    main()
