"""Real transformers and a voice, against ONNX Runtime and in training.

MiniLM and the voice come from the Hugging Face hub. The others have no ONNX file there: make them with
`python benchmarks/export_transformers.py target/transformers`, or name a folder in `TENON_TRANSFORMERS`.
"""

import os
from pathlib import Path

import numpy as np
import pytest

import tenon
from support import assert_close, missing, normal, run, run_onnxruntime

pytestmark = pytest.mark.long

EXPORTS = Path(os.environ.get("TENON_TRANSFORMERS", Path(__file__).parents[1] / "target/transformers"))
ON_THE_HUB = {
    "minilm": ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
    "piper": ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
}


def find(name):
    if name not in ON_THE_HUB:
        path = EXPORTS / f"{name}.onnx"
        return path if path.exists() else missing(f"{path}, from benchmarks/export_transformers.py")
    try:
        from huggingface_hub import hf_hub_download

        return hf_hub_download(*ON_THE_HUB[name])
    except (ImportError, OSError) as error:
        return missing(f"{ON_THE_HUB[name][0]} from the hub ({error})")


def text(batch, length, segments=False):
    """Each sample is a little shorter than the one before."""
    ids = np.random.default_rng(length).integers(1000, 20000, (batch, length))
    mask = (np.arange(length) < length - 2 * np.arange(batch)[:, None]).astype(np.int64)
    return {"input_ids": ids, "attention_mask": mask} | ({"token_type_ids": 0 * ids} if segments else {})


def spectrogram(batch):
    """A gliding tone. On white noise the encoder magnifies any engine's rounding to about 1e-4."""
    time, band = np.linspace(0, 30, 3000) + np.arange(batch)[:, None, None], np.arange(80)[:, None]
    harmonics = np.cos(band / (1.5 + 0.3 * np.sin(time))) ** 2
    return (np.sin(7 * time) ** 2 * harmonics * np.exp(-band / 60) * 1.5 - 0.6).astype(np.float32)


BATCHES = {
    "minilm": lambda: [text(*size, segments=True) for size in [(1, 5), (3, 17), (2, 130)]],
    "gpt2": lambda: [text(*size) for size in [(1, 1), (3, 11), (1, 70)]],
    "vit": lambda: [{"pixel_values": normal(batch, 3, 224, 224)} for batch in (1, 2)],
    "whisper-encoder": lambda: [{"input_features": spectrogram(batch)} for batch in (1, 2)],
}


@pytest.mark.parametrize("name", BATCHES)
def test_it_matches_onnx_runtime_at_every_size(name):
    session = tenon.Session(tenon.load(find(name)))
    for feeds in BATCHES[name]():
        assert_close(session.run(None, feeds)[0], run_onnxruntime(find(name), feeds)[0])


@pytest.mark.parametrize("name", BATCHES)
def test_training_at_changing_sizes_lowers_the_loss(name):
    model, batches = tenon.load(find(name)), BATCHES[name]()
    outputs = [run(model, feeds)[0] for feeds in batches]
    if name in ("gpt2", "vit"):
        loss, targets = "cross_entropy", [np.full(y.shape[:-1], 7) for y in outputs]
    else:
        loss, targets = "mse", [0.5 * y for y in outputs]
    trainer = tenon.Trainer(model, loss, tenon.optim.AdamW(lr=1e-5))
    first, _, last = (
        [trainer.step(*batch) for batch in zip(batches, targets, strict=True)] for _ in range(3)
    )
    assert np.less(last, first).all(), (first, last)
    trained = trainer.model
    assert_close(run(trained, batches[1])[0], run_onnxruntime(trained.to_bytes(), batches[1])[0])


def test_minilm_matches_after_onnx_runtime_has_fused_it():
    from onnxruntime.transformers.optimizer import optimize_model

    fused = optimize_model(find("minilm"), "bert", num_heads=12, hidden_size=384, opt_level=0).model
    assert {"Attention", "BiasGelu", "SkipLayerNormalization"} <= {node.op_type for node in fused.graph.node}
    source, feeds = fused.SerializeToString(), text(3, 17, segments=True)
    assert_close(run(tenon.load(source), feeds)[0], run_onnxruntime(source, feeds)[0])


def test_a_voice_without_noise_matches_onnx_runtime():
    session = tenon.Session(tenon.load(find("piper")))
    for length in (11, 40):
        feeds = {
            "input": np.random.default_rng(length).integers(1, 100, (1, length)),
            "input_lengths": np.array([length]),
            "scales": np.array([0, 1, 0], np.float32),
        }
        assert_close(session.run(None, feeds)[0], run_onnxruntime(find("piper"), feeds)[0])
