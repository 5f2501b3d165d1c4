"""Datasets, whole epochs, fine-tuning and evaluation."""

import logging
import re

import numpy as np
import onnx
import pytest
from PIL import Image

import tenon
from support import assert_close, dense, normal, run_onnxruntime, small_cnn
from tenon.data import Dataset
from tenon.optim import SGD

COLOURS = {"blue": (40, 40, 200), "green": (40, 200, 40), "red": (200, 40, 40), "white": (200, 200, 200)}
X, Y = normal(24, 4), np.arange(24) % 3
BATCHES = [(X[start : start + 8], Y[start : start + 8]) for start in (0, 8, 16)]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Noisy squares of four colours, in `train` and `test`."""
    root, rng = tmp_path_factory.mktemp("colours"), np.random.default_rng(0)
    for part, count in {"train": 20, "test": 5}.items():
        for name, colour in COLOURS.items():
            (root / part / name).mkdir(parents=True)
            for index in range(count):
                pixels = (colour + rng.integers(-40, 40, (8, 8, 3))).astype(np.uint8)
                Image.fromarray(pixels).save(root / part / name / f"{index}.png")
    return root


def read_by_pillow(folder):
    """Every picture, from 0 to 1 and channels first, and its label."""
    paths = sorted(folder.glob("*/*.png"))
    pictures = np.array([np.asarray(Image.open(path)) for path in paths], np.float32) / 255
    return pictures.transpose(0, 3, 1, 2), np.array([list(COLOURS).index(path.parent.name) for path in paths])


def scores(model, x):
    return run_onnxruntime(model.to_bytes(), {"x": x})[0]


def test_a_dataset_gives_what_pillow_reads(folder):
    dataset, (pictures, labels) = Dataset(folder, "test"), read_by_pillow(folder / "test")
    assert (len(dataset), dataset.classes, dataset.labels) == (20, list(COLOURS), labels.tolist())
    batches = dataset.batches(small_cnn().model(), 8, mean=0.5, std=(0.5, 0.25, 0.5), size=(8, 8))
    feeds, targets = map(np.concatenate, zip(*batches, strict=True))
    assert len(batches) == 3 and np.array_equal(targets, labels)
    assert_close(feeds, (pictures - 0.5) / np.array([0.5, 0.25, 0.5], np.float32)[:, None, None])


def test_each_pass_is_a_new_epoch(folder):
    def two_epochs(seed):
        options = {"shuffle": True, "augment": "flip,crop", "preprocess": "unit", "seed": seed}
        batches = Dataset(folder / "test").batches(small_cnn().model(), 20, **options)
        return [pictures for _ in range(2) for pictures, _ in batches]

    first, second = two_epochs(1)
    assert not np.array_equal(first, second) and not np.array_equal(first, two_epochs(2)[0])
    assert np.array_equal([first, second], two_epochs(1))


def test_splits_and_samples_keep_the_classes_even(folder):
    dataset = Dataset(folder, "train")
    parts = [*dataset.split(0.25), dataset.sample(8)]
    assert [np.bincount(part.labels).tolist() for part in parts] == [[15] * 4, [5] * 4, [2] * 4]
    with pytest.raises(tenon.Error, match='(?s)several parts.*"train" or "test"'):
        Dataset(folder)


def test_a_broken_picture_is_skipped_and_named(tmp_path, caplog):
    (tmp_path / "a").mkdir()
    Image.new("RGB", (8, 8)).save(tmp_path / "a" / "sound.png")
    (tmp_path / "a" / "broken.png").write_bytes((tmp_path / "a" / "sound.png").read_bytes()[:40])
    [(pictures, _)] = Dataset(tmp_path).batches(small_cnn().model(), preprocess="raw")
    assert len(pictures) == 1 and "broken.png" in caplog.text


def test_finetuning_learns_new_classes_and_stores_how_to_use_them(folder, caplog):
    caplog.set_level(logging.INFO, "tenon")
    model = tenon.finetune(small_cnn(batch=1).model(), folder, epochs=2, preprocess="unit")
    assert model.classes == list(COLOURS) and model.metadata["tenon.image.size"] == "8x8"
    assert re.search(r"head +.*replaced", caplog.text)
    pictures, labels = read_by_pillow(folder / "test")
    assert np.mean(scores(model, pictures).argmax(1) == labels) == tenon.evaluate(model, folder)["top1"] == 1


def test_evaluation_counts_as_numpy_does(folder):
    model, (pictures, labels) = small_cnn(classes=4).model(), read_by_pillow(folder / "train")
    chosen, confusion = scores(model, pictures).argmax(1), np.zeros((4, 4), int)
    np.add.at(confusion, (labels, chosen), 1)
    result = tenon.evaluate(model, Dataset(folder, "train"), preprocess="unit", batch_size=7)
    assert (result["samples"], result["classes"], result["skipped"]) == (80, list(COLOURS), 0)
    assert result["confusion"] == confusion.tolist() and result["top1"] == np.mean(chosen == labels)


def test_fit_is_a_step_for_each_batch():
    fitted, stepped = tenon.Trainer(dense().model()), tenon.Trainer(dense().model())
    history = fitted.fit(BATCHES, epochs=2)
    losses = [np.mean([stepped.step(*batch) for batch in BATCHES]) for _ in range(2)]
    assert [epoch["loss"] for epoch in history] == pytest.approx(losses)
    np.testing.assert_equal(fitted.model.parameters(), stepped.model.parameters())
    result = fitted.evaluate(BATCHES)
    assert result["top1"] == np.mean(scores(fitted.model, X).argmax(1) == Y)
    assert result["loss"] == pytest.approx(stepped.step(X, Y), rel=1e-5)


def test_arrays_in_a_file_train_a_regression(tmp_path):
    np.savez(tmp_path / "data.npz", x=X, y=X @ normal(4, 3))
    trainer = tenon.Trainer(dense().model(), "mse", SGD(0.3))
    trainer.fit(tmp_path / "data.npz", epochs=40, batch_size=8)
    assert trainer.evaluate(Dataset(tmp_path / "data.npz"))["mae"] < 1e-2


@pytest.mark.parametrize(
    ("raised", "seen"), [(ValueError, tenon.Error), (KeyboardInterrupt, KeyboardInterrupt)]
)
def test_an_exception_in_the_data_ends_the_job_and_spares_the_trainer(raised, seen):
    class Failing:
        def __iter__(self):
            yield BATCHES[0]
            raise raised("the disk is on fire")

    trainer = tenon.Trainer(dense().model())
    with pytest.raises(seen, match="on fire"):
        trainer.fit(Failing())
    assert len(trainer.fit(BATCHES)) == 1


def test_a_trainer_refuses_a_call_inside_a_call():
    class Meddling:
        def __iter__(self):
            trainer.step(*BATCHES[0])
            return iter(BATCHES)

    trainer = tenon.Trainer(dense().model())
    with pytest.raises(tenon.Error, match="another call"):
        trainer.fit(Meddling())


PICTURES = normal(40, 3, 8, 8)
SAMPLES = {
    "an array": PICTURES,
    "a dict": {"x": PICTURES},
    "batches": [PICTURES[:10], {"x": PICTURES[10:]}],
    "pairs": [(PICTURES, None)],
}


@pytest.mark.parametrize("samples", SAMPLES.values(), ids=SAMPLES)
def test_batch_norm_is_folded_and_restored(samples):
    model = small_cnn().model()
    folded = model.fold_batch_norm()
    restored = folded.restore_batch_norm(samples)
    for edited, norms in [(folded, 0), (restored, 1)]:
        operators = [node.op_type for node in onnx.load_from_string(edited.to_bytes()).graph.node]
        assert operators.count("BatchNormalization") == norms
        assert_close(scores(edited, PICTURES), scores(model, PICTURES))
    # The samples' own statistics make the new layer the identity in training too.
    assert_close(tenon.Trainer(restored).forward(PICTURES)[0], scores(model, PICTURES), 1e-3)


def test_batch_norm_is_restored_from_a_folder(folder):
    trainer = tenon.Trainer(small_cnn(classes=4).model().fold_batch_norm())
    trainer.fit(folder, preprocess="unit")
    pictures, _ = read_by_pillow(folder / "test")
    restored = trainer.model.restore_batch_norm(folder / "test")
    assert_close(tenon.Trainer(restored).forward(pictures)[0], scores(trainer.model, pictures), 1e-3)
