"""A run that is stopped in any way, and resumed, ends with the bytes of one that never stopped."""

import json
import logging
import random
import resource
import shutil
import signal
import time

import numpy as np
import pytest
from PIL import Image

import tenon
from runs import await_change, finish, network, start, write_job
from support import normal, tenon_json

LENGTH = ["--epochs", 12, "--batch-size", 8]


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    """The command less its `--out`, the bytes that it writes, and what it reports."""
    folder = tmp_path_factory.mktemp("job")
    words = [*write_job(folder), *LENGTH]
    result = tenon_json(*words, "--out", folder / "whole.onnx")
    assert sorted(path.name for path in folder.iterdir()) == ["data", "model.onnx", "whole.onnx"]
    # Otherwise the weights that are kept would never differ from the latest.
    assert result["kept_epoch"] > 0 and result["plan"]["augment"] != "none"
    return words, (folder / "whole.onnx").read_bytes(), result


def stopped(words, out, how=signal.SIGKILL):
    process = start(*words, "--out", out, "--checkpoint-every", 0)
    await_change(out.with_suffix(".onnx.checkpoint"), process)
    process.send_signal(how)
    return finish(process, -how)


def test_it_is_killed_at_any_moment(job, tmp_path):
    (words, expected, whole), out, rng = job, tmp_path / "out.onnx", random.Random(0)
    checkpoint, reached = tmp_path / "out.onnx.checkpoint", set()
    for _ in range(6):
        process = start(*words, "--out", out, "--resume", "--checkpoint-every", 0)
        await_change(checkpoint, process)
        time.sleep(rng.uniform(0, 0.05))
        process.kill()
        finish(process, None)
        if checkpoint.exists():
            reached.add(json.loads(np.load(checkpoint)["record"].tobytes())["trainer"]["steps"])
    result = tenon_json(*words, "--out", out, "--resume")
    assert len(reached) > 1 and out.read_bytes() == expected
    assert [path.name for path in tmp_path.iterdir()] == ["out.onnx"]
    assert result["validation"] == whole["validation"]
    for own, other in zip(result["epochs"], whole["epochs"], strict=True):
        assert own["loss"] == pytest.approx(other["loss"])
        assert own["validation"] == pytest.approx(other["validation"])


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_the_run(how, job, tmp_path):
    words, expected, _ = job
    assert "--resume" in stopped(words, tmp_path / "out.onnx", how)
    assert "resuming after" in finish(start(*words, "--out", tmp_path / "out.onnx", "--resume"))
    assert (tmp_path / "out.onnx").read_bytes() == expected


def test_a_checkpoint_of_another_run_is_refused_with_the_difference(tmp_path):
    words, out = [*write_job(tmp_path), *LENGTH], tmp_path / "out.onnx"
    stopped(words, out)
    saved = out.with_suffix(".onnx.checkpoint").read_bytes()

    def refusal(*more):
        return tenon_json(*words, "--out", out, "--resume", *more, status=1)

    assert "--lr was not given, and is now 0.01; --seed was 0, and is now 3" in refusal(
        "--lr", 0.01, "--seed", 3
    )
    Image.new("RGB", (8, 8)).save(tmp_path / "data/0/0.png")
    assert "the samples or their targets have changed" in refusal()
    (tmp_path / "data/0/0.png").unlink()
    assert "training samples was 120, and is now 119" in refusal()
    network(width=4).save(tmp_path / "model.onnx")
    assert "the model is another" in refusal()
    assert out.with_suffix(".onnx.checkpoint").read_bytes() == saved


def test_data_that_has_only_moved_is_the_same_and_damage_is_noticed(job, tmp_path):
    (words, expected, _), out = job, tmp_path / "out.onnx"
    stopped(words, out)
    checkpoint = out.with_suffix(".onnx.checkpoint")
    saved = checkpoint.read_bytes()
    at = saved.index(b"weights/fc") + 1000
    for damaged in (saved[:-100], saved[:at] + bytes([saved[at] ^ 1]) + saved[at + 1 :], b""):
        checkpoint.write_bytes(damaged)
        complaint = tenon_json(*words, "--out", out, "--resume", status=1)
        assert "out.onnx.checkpoint" in complaint and "start afresh" in complaint
    checkpoint.write_bytes(saved)
    moved = shutil.copytree(words[3], tmp_path / "elsewhere")
    tenon_json(*words[:3], moved, *words[4:], "--out", out, "--resume")
    assert out.read_bytes() == expected


def test_a_full_disk_leaves_the_last_good_files(job, tmp_path):
    (words, expected, _), out = job, tmp_path / "out.onnx"
    stopped(words, out)
    out.write_bytes(b"an earlier model")
    saved = out.with_suffix(".onnx.checkpoint").read_bytes()
    process = start(
        *words,
        "--out",
        out,
        "--resume",
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (999, 999)),
    )
    assert "no checkpoint was written" in finish(process, 1)
    files = {path.name: path.read_bytes() for path in tmp_path.iterdir()}
    assert files == {"out.onnx": b"an earlier model", "out.onnx.checkpoint": saved}
    tenon_json(*words, "--out", out, "--resume")
    assert out.read_bytes() == expected


class Interrupting(logging.Handler):
    """Raises as Ctrl-C does, when an epoch is reported."""

    def __init__(self, epoch):
        super().__init__()
        self.epoch = epoch

    def emit(self, record):
        if f'"epoch":{self.epoch},' in record.getMessage():
            raise KeyboardInterrupt


@pytest.mark.parametrize("options", [{"optimizer": "sgd"}, {"freeze": "conv"}, {"lr": 0.3}])
def test_python_goes_on_after_an_interruption(options, tmp_path, caplog):
    x = normal(200, 3, 8, 8)
    np.savez(tmp_path / "data.npz", x=x, y=x[:, :, 4, 4].argmax(1))
    arguments, path = (network(), tmp_path / "data.npz"), tmp_path / "run"
    options = options | {"epochs": 6, "threads": 2}
    logger, handler = logging.getLogger("tenon"), Interrupting(4)
    caplog.set_level(logging.INFO, "tenon")
    logger.addHandler(handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            tenon.finetune(*arguments, checkpoint=path, **options)
    finally:
        logger.removeHandler(handler)
    for _ in range(2):
        resumed = tenon.finetune(*arguments, checkpoint=path, resume=True, **options)
        assert resumed.to_bytes() == tenon.finetune(*arguments, **options).to_bytes()
    assert "resuming after 4 epochs" in caplog.text and "resuming after 6 epochs" in caplog.text
