"""Training under the system's `mpirun`, against one process."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tenon
from runs import await_change, finish, start, write_job
from support import assert_close, missing, normal, tenon_json

NATIVE = Path(os.environ.get("CARGO_TARGET_DIR", Path(__file__).parents[1] / "target")) / "debug/tenon"


def mpirun(count):
    if not shutil.which("mpirun"):
        missing("Open MPI (Debian's openmpi-bin)")
    # Other tests run on the same cores.
    waiting = ["--bind-to", "none", "--mca", "mpi_yield_when_idle", "1"]
    return ["mpirun", "--allow-run-as-root", "--oversubscribe", *waiting, "-n", str(count)]


def run(*line, **options):
    return subprocess.run(list(map(str, line)), capture_output=True, text=True, timeout=300, **options)


@pytest.mark.parametrize("count", [2, 3])
def test_trainers_on_several_ranks_follow_one(count, tmp_path):
    np.savez(tmp_path / "data.npz", x=normal(31, 3, 8, 8), y=np.arange(31) % 3)
    program = Path(__file__).with_name("ranks_program.py")
    done = run(*mpirun(count), sys.executable, "-m", "mpi4py", program, tmp_path / "data.npz")
    assert done.returncode == 0 and done.stdout.count("is done") == count, done.stderr


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    """With classes so uneven that they are weighted, and a batch that neither two nor three divide."""
    folder = tmp_path_factory.mktemp("job")
    words = [*write_job(folder, False, (70, 20, 30)), "--batch-size", 13, "--optimizer", "sgd", "--epochs", 4]
    result = tenon_json(*words, "--out", folder / "alone.onnx")
    assert result["kept_epoch"] > 0 and result["plan"]["class_weights"]
    return words, tenon.load(folder / "alone.onnx").parameters()


@pytest.mark.parametrize("count", [2, 3])
@pytest.mark.parametrize("is_native", [False, True])
def test_the_command_gives_the_weights_of_one_process(count, is_native, job, tmp_path):
    words, expected = job
    if is_native and "mpi" not in os.environ.get("TENON_FEATURES", ""):
        missing("the command built with MPI: TENON_FEATURES=tenon-cli/mpi scripts/test")
    command = [NATIVE] if is_native else [sys.executable, "-m", "tenon"]
    done = run(*mpirun(count), *command, *words, "--out", tmp_path / "out.onnx", "--json")
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["plan"]["ranks"] == count and done.stderr.count("schedule") == 1
    for name, weight in tenon.load(tmp_path / "out.onnx").parameters().items():
        assert_close(weight, expected[name], what=name)


def children(process):
    return [int(pid) for pid in run("pgrep", "-P", process.pid).stdout.split()]


def test_a_killed_rank_ends_the_job_and_it_goes_on_to_the_same_bytes(tmp_path):
    words = [*write_job(tmp_path), "--epochs", 12, "--batch-size", 16, "--half-gradients", "--resume"]
    out, launcher = tmp_path / "out.onnx", mpirun(2)
    finish(start(*words, "--out", tmp_path / "whole.onnx", launcher=launcher))
    for how in (signal.SIGKILL, signal.SIGTERM):
        process = start(*words, "--out", out, "--checkpoint-every", 0, launcher=launcher)
        await_change(tmp_path / "out.onnx.checkpoint", process)
        os.kill(children(process)[-1], how)
        complaints = finish(process, None)
        assert process.returncode != 0 and not out.exists()
        assert ("is saved in" in complaints) == (how == signal.SIGTERM)
    assert "resuming after" in finish(start(*words, "--out", out, launcher=launcher))
    assert out.read_bytes() == (tmp_path / "whole.onnx").read_bytes()


def test_a_rank_that_fails_alone_ends_the_job(job, tmp_path):
    words, command = [*job[0], "--out", tmp_path / "out.onnx"], [sys.executable, "-m", "tenon"]
    for other, message in [
        ([*words, "--seed", 1], "other settings"),
        ([*words, "--half-gradients"], "another precision"),
        ([*words[:3], "absent", *words[4:]], "absent"),
    ]:
        done = run(*mpirun(1), *command, *words, ":", "-n", 1, *command, *other)
        assert done.returncode != 0 and message in done.stderr


def test_without_mpi_it_refuses_to_train_copies(job, tmp_path):
    words = [*job[0], "--out", tmp_path / "out.onnx"]
    (tmp_path / "mpi4py.py").write_text("raise ImportError('not installed')")
    done = run(*mpirun(2), sys.executable, "-m", "tenon", *words, cwd=tmp_path)
    assert done.returncode != 0 and "tenon-ml[mpi]" in done.stderr
    # As when the launcher belongs to another MPI.
    done = run(NATIVE, *words, env=os.environ | {"PMI_SIZE": "2"})
    assert done.returncode == 1 and "a copy of its own" in done.stderr
    assert not (tmp_path / "out.onnx").exists()
