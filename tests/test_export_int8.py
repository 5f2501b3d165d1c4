"""Integer C, on this machine and on an emulated Cortex-M."""

import re
from pathlib import Path

import numpy as np
import onnx
import pytest

import tenon
from exported import Exported, call, tool
from support import Graph, assert_close, dense, load, normal, run, shared, tenon_json
from test_quantize_models import cifar  # noqa: F401 (a fixture)
from test_quantized import QUANTISERS, network

FIRMWARE = Path(__file__).parents[1] / "examples/cortex-m/Makefile"


def on_cortex_m(folder, core):
    tool("arm-none-eabi-gcc"), tool("qemu-system-arm")
    return call(tool("make"), "-f", FIRMWARE, f"EXPORT={folder}", f"CORE={core}", "run", timeout=600).decode()


def as_codes(code, x):
    return np.clip(np.rint(x / np.float32(code.macro("IN0_SCALE"))) + code.macro("IN0_ZERO_POINT"), -128, 127)


def check_in_integers(model, x, folder):
    """By the header's scales alone, codes in and codes out give what Tenon does."""
    code = Exported(model, folder, io="int8")
    assert not re.search(
        r"\b(float|double)\b|math\.h", re.sub(r"/\*.*?\*/", "", (folder / "model.c").read_text(), flags=re.S)
    )
    [codes] = code.build().run({"x": as_codes(code, x).astype(np.int8)})
    step = code.macro("OUT0_SCALE")
    np.testing.assert_allclose(
        (codes - code.macro("OUT0_ZERO_POINT")) * step, run(model, x)[0], atol=0.01 * step
    )
    return code


@pytest.mark.parametrize("quantiser", sorted(set(QUANTISERS) - {"float"}))
def test_a_file_from_onnxruntime(quantiser, tmp_path):
    onnx.save(network(), tmp_path / "float.onnx")
    QUANTISERS[quantiser](tmp_path / "float.onnx", tmp_path / "int8.onnx")
    model, x = tenon.load(tmp_path / "int8.onnx"), normal(2, 3, 12, 12)
    code = Exported(model, tmp_path).build()
    assert "conv_q8" in (tmp_path / "model.c").read_text()
    assert_close(code.run({"x": x})[0], run(model, x)[0], least=0.01 if quantiser == "dynamic" else 1e-7)
    if quantiser != "dynamic":
        check_in_integers(model, x, tmp_path)


@pytest.mark.parametrize("core", ["m3", "m4"])
def test_every_kind_of_layer_runs_on_a_cortex_m(core, tmp_path):
    x = normal(2, 3, 12, 12)
    check_in_integers(tenon.quantize(load(network()), [x]), x, tmp_path)
    (tmp_path / "driver.c").unlink()
    assert "largest error is 0," in on_cortex_m(tmp_path, core)
    flags = [f"-mcpu=cortex-{core}", "-mthumb", "-mfloat-abi=soft", "-O2", "-S", "-o", "-"]
    assembly = call("arm-none-eabi-gcc", *flags, tmp_path / "model.c").decode()
    assert ("smlad" in assembly) == (core == "m4")
    assert not re.search(r"__aeabi_(c?[fd]|u?[il]2[fd])", assembly), "these would be floating-point routines"


def test_a_float_model_runs_on_a_cortex_m(tmp_path):
    tenon.export_c(tenon.load(shared("data/tiny/resnet8_tf2onnx.onnx")), tmp_path, check=False)
    assert "PASS" in on_cortex_m(tmp_path, "m4")


@pytest.mark.parametrize(
    "name", ["tiny/resnet8_qdq", "tiny/vww_qdq", "tiny/kws_qdq", "wild/micro_kws_qoperator"]
)
def test_a_real_file_needs_no_floating_point(name, tmp_path):
    report = tenon.export_c(tenon.load(shared(f"data/{name}.onnx")), tmp_path, io="int8")
    assert report["check"]["passed"]


def test_a_node_left_in_float_is_named(tmp_path):
    with pytest.raises(tenon.Error, match=r"(?s)node `fc` \(Gemm\).*tenon quantize"):
        tenon.export_c(dense().model(), tmp_path, io="int8")
    g = Graph()
    x = g(
        "LayerNormalization", g("MatMul", g.input("x", [4, 16]), g.weight(16, 16)), g.weight(16), name="norm"
    )
    g("MatMul", x, g.weight(16, 16))
    quantized = tenon.quantize(g.model(), [normal(4, 16)])
    with pytest.raises(tenon.Error, match=r"(?s)node `norm` \(LayerNormalization\).*--io float"):
        tenon.export_c(quantized, tmp_path, io="int8")
    assert not list(tmp_path.iterdir())
    assert tenon.export_c(quantized, tmp_path)["check"]["passed"]


@pytest.mark.parametrize("samples", [100, pytest.param(10_000, marks=pytest.mark.long)])
def test_resnet8_keeps_its_accuracy_in_little_memory(samples, cifar, tmp_path):  # noqa: F811
    original, quantized = shared("data/tiny/resnet8_tf2onnx.onnx"), tmp_path / "int8.onnx"
    options = ["--preprocess", "raw", "--data"]
    tenon_json("quantize", original, *options, cifar / "train", "--out", quantized)
    for path, io, most in [(original, "float", 140_000), (quantized, "int8", 40_000)]:
        report = tenon_json(
            "export", path, *options, cifar, "--samples", samples, "--io", io, "--out", tmp_path / io
        )
        assert report["check"]["passed"] and report["arena_bytes"] <= most
        ours, tenons = map(int, re.findall(rf"\((\d+) of {samples}\)", report["check"]["report"]))
        assert ours == tenons > 0.7 * samples
        if samples == 10_000:
            assert ours == round(samples * tenon_json("eval", path, *options, cifar)["top1"])
    if samples == 100:
        assert f"({ours} of 100)" in on_cortex_m(tmp_path / "int8", "m4")
