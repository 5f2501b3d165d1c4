"""Seeded rounds of the fuzzer, whose targets are in `crates/tenon-fuzz`.

`TENON_FUZZ_SCALE=100` runs a hundred times as many.
"""

import os
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

import fuzz_seeds
import tenon
from capped import linux_only
from support import missing, normal
from tenon.compat.pyeddl._files import read_records, write_records

FUZZER = Path(os.environ.get("CARGO_TARGET_DIR", Path(__file__).parents[1] / "target")) / "debug/tenon-fuzz"
SCALE = int(os.environ.get("TENON_FUZZ_SCALE", 1))
ROUNDS = {
    "onnx": 2000,
    "model": 400,
    "params": 2000,
    "symbol": 300,
    "ini": 150,
    "syntxt": 200,
    "idx": 1000,
    "cifar": 500,
    "npy": 1000,
    "npz": 1000,
    "checkpoint": 150,
}


def fuzzer(*arguments):
    if not FUZZER.exists():
        missing("`scripts/develop --workspace --all-targets`")
    line = ["sh", "-c", 'ulimit -v 1000000 && ulimit -c 0 && exec "$@"', "sh", FUZZER, *map(str, arguments)]
    # Each thread's own heap would take 64 MB of the addresses.
    done = subprocess.run(line, capture_output=True, text=True, env=os.environ | {"MALLOC_ARENA_MAX": "1"})
    assert done.returncode == 0, f"{arguments}: `found` has the input\n{done.stdout}\n{done.stderr}"
    return done.stdout


@linux_only
def test_every_target_has_rounds():
    assert fuzzer("list").split() == list(ROUNDS)


@linux_only
@pytest.mark.parametrize("target", ROUNDS)
def test_no_changed_input_is_a_fault(target, tmp_path):
    fuzzer("seeds", target, tmp_path)
    verdicts = fuzzer("replay", target, *tmp_path.iterdir()).splitlines()
    assert all(verdict.endswith(": accepted") for verdict in verdicts), verdicts
    if target == "model":
        fuzz_seeds.write(tmp_path)
    rounds = ROUNDS[target] * SCALE
    counts = re.search(r"(\d+) accepted, (\d+) refused", fuzzer("run", target, tmp_path, 0, rounds))
    # Otherwise the changes stop at the first check, or change nothing that counts.
    assert min(map(int, counts.groups())) > rounds / 50


def test_a_changed_file_of_pyeddl_is_read_or_refused(tmp_path):
    path, rng, outcomes = tmp_path / "weights.bin", np.random.default_rng(0), set()
    write_records(path, [normal(2, 3), normal(2), normal(1, 2, 1, 2)])
    whole, numbers = np.fromfile(path, "<i4"), [-(2**31), -1, 0, 0, 1, 2, 3, 32, 33, 2**16, 2**31 - 1]
    for _ in range(1000 * SCALE):
        words = whole.copy()
        words[rng.integers(len(words), size=3)] = rng.choice(numbers, 3)
        path.write_bytes(words.tobytes()[: rng.choice([None, rng.integers(words.nbytes)])])
        try:
            records = read_records(path)
            assert sum(4 + 4 * record.ndim + record.nbytes for record in records) == path.stat().st_size
            outcomes.add("read")
        except tenon.Error as error:
            assert "weights.bin: its tensor" in str(error)
            outcomes.add("refused")
    assert outcomes == {"read", "refused"}
