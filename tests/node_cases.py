"""ONNX's node tests, and the lists of those that Tenon is known to fail."""

import functools
import os
import pickle
import warnings
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

import numpy as np
import onnx

TESTS = Path(__file__).parent


@dataclass
class Case:
    name: str
    model: bytes
    feeds: dict
    outputs: dict
    rtol: float
    atol: float


@functools.cache
def all_cases():
    """Generating them takes ten seconds, so they are kept among the build's outputs."""
    cache = TESTS.parent / "target" / f"node-cases-onnx{onnx.__version__}-numpy{np.__version__}.pickle"
    if not cache.exists():
        cache.parent.mkdir(exist_ok=True)
        partial = cache.with_suffix(f".{os.getpid()}")
        partial.write_bytes(pickle.dumps(list(_generate())))
        partial.replace(cache)
    return pickle.loads(cache.read_bytes())


def _generate():
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        from onnx.backend.test.case.node import collect_testcases

        cases = collect_testcases()
    for case in cases:
        [(inputs, outputs)], graph = case.data_sets, case.model.graph
        feeds = {info.name: _plain(value) for info, value in zip(graph.input, inputs, strict=True)}
        outputs = {info.name: _plain(value) for info, value in zip(graph.output, outputs, strict=True)}
        yield Case(case.name, case.model.SerializeToString(), feeds, outputs, case.rtol, case.atol)


def _plain(value):
    if isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.to_array(value)
    if isinstance(value, list):
        return [_plain(item) for item in value]
    return None if value is None else np.asarray(value)


@functools.cache
def exceptions(suite):
    """The reason for each pattern in `exceptions/<suite>/*.txt`."""
    found = {}
    for path in sorted((TESTS / "exceptions" / suite).glob("*.txt")):
        for line in path.read_text().splitlines():
            if line.strip() and not line.startswith("#"):
                pattern, _, reason = line.partition(":")
                assert reason.strip(), f"{path.name}: `{line}` gives no reason"
                found[pattern.strip()] = reason.strip()
    return found


def excuse(suite, name):
    """Why `name`, a case or `case/input`, is expected to fail, if it is."""
    for pattern, reason in exceptions(suite).items():
        if pattern.count("/") == min(name.count("/"), 1) and fnmatchcase(name, pattern):
            return reason
    return None
