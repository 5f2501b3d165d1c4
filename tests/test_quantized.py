"""Quantised operators, and the files that ONNX Runtime's optimiser and quantisers write."""

import functools
import json
from itertools import product

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx.reference.ops.op_dequantize_packed import GGUF_BLOCK_SIZES, GGUF_FORMATS
from onnxruntime import quantization

import tenon
from one_node import Row, one_of_each
from support import Graph, assert_close, load, normal, run, run_onnxruntime, shared

rng = np.random.default_rng(0)
U8, I8 = np.uint8, np.int8


def codes(dtype, *shape):
    return np.asarray(rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True))


def scales(*shape):
    return np.asarray(rng.uniform(0.01, 0.03, shape), "f")


def operand(dtype, *shape):
    return codes(dtype, *shape), scales(), dtype(rng.integers(-9, 9) + 128 * (dtype == U8))


def conversions():
    shapes = [
        ((), {}),
        ((5,), {"axis": -2}),
        ((3, 3, 7), {"axis": 1, "block_size": 2}),
        ((3, 5, 2), {"axis": 2, "block_size": 4}),
    ]
    for dtype, (shape, how) in product([U8, I8, np.uint16, np.int16], shapes):
        yield Row("QuantizeLinear@21", 3 * normal(3, 5, 7), scales(*shape), codes(dtype, *shape), **how)
        yield Row("DequantizeLinear@21", codes(dtype, 3, 5, 7), scales(*shape), codes(dtype, *shape), **how)
    yield Row("QuantizeLinear@10", np.arange(-600, 600, dtype="f") / 4, 0.5)
    yield Row("DequantizeLinear@10", codes(np.int32, 9), 0.25)
    yield Row("ms.QuantizeLinear", normal(4, 6), scales(6), codes(I8, 6), axis=1)
    yield Row("ms.DequantizeLinear", codes(U8, 4, 6), scales(), codes(U8))
    yield from (
        Row("DynamicQuantizeLinear", x, outputs=3) for x in [normal(9, 9), normal(9) + 9, 0 * normal(2)]
    )


def integer_products():
    # Sums of the largest codes get far beyond what a float32 counts exactly.
    large = functools.partial(rng.integers, 230, 256, dtype=U8)
    yield Row("MatMulInteger", large((3, 2000)), large((2000, 5)), oracle="reference")
    yield Row(
        "MatMulInteger", codes(U8, 2, 3, 700), codes(I8, 700, 5), U8(7), codes(I8, 5), oracle="reference"
    )
    yield Row("ms.MatMulInteger16", codes(np.int16, 3, 4) // 4, codes(np.int16, 4, 5))
    yield Row("ConvInteger", large((1, 160, 12, 12)), large((32, 160, 3, 3)), pads=[1] * 4)
    yield Row("ConvInteger", large((1, 600, 3)), large((4, 300, 2)), U8(3), U8(1), group=2)
    yield Row(
        "ConvInteger",
        large((1, 2, 40, 40)),
        large((2, 2, 19, 17)),
        strides=[2, 3],
        dilations=[2, 1],
        pads=[1, 2, 3, 0],
    )
    for (a, b), per_channel in product([(U8, U8), (I8, I8)], [(), (32,)]):
        w, y = (codes(b, 32, 32, 3, 3), scales(*per_channel), b(0)), (np.float32(0.9), a(3))
        yield Row(
            "QLinearConv", *operand(a, 2, 32, 9, 9), *w, *y, codes(np.int16, 32).astype("i"), pads=[1] * 4
        )
        w = (codes(b, 40, 32), scales(*per_channel), np.zeros(per_channel, b))
        yield Row("QLinearMatMul@10", *operand(a, 2, 3, 40), *w, *y)
        yield Row(
            "ms.QGemm", *operand(a, 40, 3), *w, codes(np.int16, 32).astype("i"), *y, transA=1, alpha=0.5
        )
    x, w = operand(U8, 1, 7, 7, 4), operand(U8, 4, 1, 3, 3)
    yield Row("ms.QLinearConv", *x, *w, 0.2, U8(99), group=4, channels_last=1, strides=[2, 2])
    (a, a_scale, a_zero), (b, _, _) = operand(U8, 2, 3, 20), operand(U8, 20, 6)
    yield Row("ms.QGemm", a[0], a_scale, a_zero, b.T.copy(), scales(6), codes(U8, 6), transB=1)
    yield Row("ms.MatMulIntegerToFloat", a, b, a_scale, scales(6), a_zero, codes(U8, 6), normal(6))
    yield Row("ms.DynamicQuantizeMatMul", normal(2, 3, 20), b, scales(6), codes(U8, 6), normal(6))
    yield Row("ms.NhwcMaxPool", x[0], kernel_shape=[3, 2], strides=[2, 2], pads=[1] * 4)


def few_bits():
    for bits, zeros in product([2, 4, 8], [False, True]):
        inputs = [
            normal(2, 3, 80),
            codes(U8, 6, 3, 4 * bits),
            scales(6, 3),
            codes(U8, 6, -(-3 * bits // 8)) if zeros else None,
        ]
        yield Row("ms.MatMulNBits", *inputs, K=80, N=6, bits=bits, block_size=32)
    inputs = [
        normal(3, 32),
        codes(U8, 6, 2, 8),
        scales(12),
        normal(12),
        rng.integers(0, 2, 32, np.int32),
        normal(6),
    ]
    yield Row("ms.MatMulNBits", *inputs, K=32, N=6, block_size=16)
    for kind in [0, 1]:
        inputs = [normal(3, 25), codes(U8, 88), scales(11)]
        yield Row("ms.MatMulBnb4", *inputs, K=25, N=7, block_size=16, quant_type=kind)
    for bits in [4, 8]:
        table = [codes(U8, 9, 4 * bits), np.array([[1, -2], [0, 8]]), scales(9, 2), codes(U8, 9, bits // 4)]
        yield Row("ms.GatherBlockQuantized", *table, bits=bits, block_size=16)
    for how, word in product([{"bits": 3}, {"radix": 3, "group_size": 39}], [2, 12]):
        packing = Row("Pack@29", codes(U8, 50, 2) % 3, axis=0, output_type=word, oracle="reference", **how)
        yield packing
        yield Row("Unpack@29", *packing.expected(), 50, axis=0, oracle="reference", **how)


def fused():
    x, w = normal(1, 3, 6, 6), normal(4, 3, 3, 3)
    parameters = {"LeakyRelu": [0.2], "Clip": [-1.0, 2.0], "HardSigmoid": [0.3, 0.4]}
    for name in ["Relu", "Tanh", "Sigmoid", *parameters]:
        yield Row(
            "ms.FusedConv",
            x,
            w,
            normal(4),
            normal(1, 4, 4, 4),
            activation=name,
            activation_params=parameters.get(name),
        )
    alpha, both = {"activation_alpha": 0.3}, {"activation_alpha": 0.3, "activation_beta": 0.6}
    parameters = {
        "Elu": alpha,
        "LeakyRelu": alpha,
        "ThresholdedRelu": alpha,
        "HardSigmoid": both,
        "ScaledTanh": both,
    }
    parameters["Selu"] = alpha | {"activation_gamma": 1.2}
    for name in ["Relu", "Softplus", "Softsign", *parameters]:
        yield Row(
            "ms.FusedGemm",
            normal(3, 5),
            normal(4, 5),
            normal(4),
            transB=1,
            activation=name,
            **parameters.get(name, {}),
        )


def rounded_layers():
    for dtype in [U8, I8]:
        x, other, y = operand(dtype, 2, 6, 7, 8), operand(dtype, 2, 6, 7, 8), operand(dtype)[1:]
        yield from (Row(f"ms.QLinear{op}", *x, *operand(dtype, 7, 1), *y) for op in ["Add", "Mul"])
        yield Row("ms.QLinearLeakyRelu", *x, *y, alpha=0.2)
        yield Row("ms.QLinearSigmoid", *x, *y)
        yield Row("ms.QLinearConcat", *y, *x, *other, axis=-2)
        yield Row("ms.QLinearWhere", normal(7, 8) > 0, *x, *other, *y)
        for last in [0, 1]:
            yield Row("ms.QLinearGlobalAveragePool", *x, *y, channels_last=last)
            yield Row(
                "ms.QLinearAveragePool",
                *x,
                *y,
                channels_last=last,
                kernel_shape=[3, 2],
                pads=[1] * 4,
                count_include_pad=last,
            )
        for opset in [11, 13]:
            yield Row("ms.QLinearSoftmax", *x, 1 / 256, dtype(np.iinfo(dtype).min), axis=2, opset=opset)


EXACT, ROUNDED = [*conversions(), *integer_products(), *few_bits(), *fused()], list(rounded_layers())


@pytest.mark.parametrize("row", EXACT, ids=str)
def test_result(row):
    row.check()


@pytest.mark.parametrize("row", ROUNDED, ids=str)
def test_result_within_one_step(row):
    row.check(steps=1)


@pytest.mark.parametrize(
    "row", [row for row in EXACT if "DequantizeLinear" in row.name or "Fused" in row.name], ids=str
)
def test_gradients(row):
    row.check_gradients()


@pytest.mark.parametrize("row", one_of_each(EXACT + ROUNDED), ids=str)
def test_a_damaged_node_never_crashes(row):
    row.check_damaged()


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", GGUF_FORMATS)
def test_gguf_format(name):
    elements, size = GGUF_BLOCK_SIZES[GGUF_FORMATS[name]]
    row = Row(
        "DequantizePacked@29",
        codes(U8, 200 * size),
        format=name,
        shape=[100, 2 * elements],
        oracle="reference",
    )
    if name.startswith(("gguf:iq1", "gguf:iq2", "gguf:iq3")):
        with pytest.raises(tenon.Error, match=name):
            row.run()
    else:
        np.testing.assert_array_equal(row.run()[0], row.expected()[0])


@pytest.mark.parametrize("how", [{"axis": 1}, {"axis": 3, "block_size": 2}], ids=str)
def test_codes_between_convolutions_keep_their_axis(how):
    g = Graph(21)
    shape = (1, 4, 5, 3) if "block_size" in how else (4,)
    scale, zero = scales(*shape), codes(I8, *shape)
    x = g("Conv", g.input("x", [1, 4, 5, 6]), np.eye(4, dtype="f")[::-1].reshape(4, 4, 1, 1))
    g(
        "Conv",
        g("DequantizeLinear", g("QuantizeLinear", x, scale, zero, **how), scale, zero, **how),
        g.weight(2, 4, 3, 3),
    )
    feeds = {"x": normal(1, 4, 5, 6)}
    assert_close(run(g.model(), feeds)[0], run_onnxruntime(g.proto().SerializeToString(), feeds)[0])


def test_a_quantised_lstm():
    """ONNX Runtime also rounds the activations to 8 bits, which moves the states by about a hundredth."""
    weights = [codes(I8, 2, size, 12) // 2 for size in (5, 3)]
    parameters = [scales(2, 12), np.zeros((2, 12), I8), scales(2), np.zeros(2, I8)]
    inputs = [normal(4, 2, 5), *weights, normal(2, 24), *[None] * 4, *parameters]
    Row("ms.DynamicQuantizeLSTM", *inputs, outputs=3, hidden_size=3, direction="bidirectional").check(
        share=0.03
    )


def network():
    """Has every layer that the quantisers know."""
    g = Graph(17)
    x = g("Relu", g("Conv", g.input("x", [2, 3, 12, 12]), g.weight(8, 3, 3, 3), g.weight(8), pads=[1] * 4))
    y = g("LeakyRelu", g("Conv", x, g.weight(8, 1, 3, 3), group=8, pads=[1] * 4))
    x = g("Mul", g("Add", x, y), g("Sigmoid", g("GlobalAveragePool", y)))
    window = {"kernel_shape": [2, 2], "strides": [2, 2]}
    x = g("Concat", g("MaxPool", x, **window), g("AveragePool", x, **window), axis=1)
    x = g("Flatten", g("Resize", x, "", [1.0, 1, 0.5, 0.5]))
    x = g("Relu", g("Gemm", x, g.weight(32, 144, scale=0.05), g.weight(32), transB=1))
    g("Softmax", g("Add", g("MatMul", x, g.weight(32, 10, scale=0.1)), g.weight(10)))
    return onnx.shape_inference.infer_shapes(g.proto())


class Calibration(quantization.CalibrationDataReader):
    def __init__(self):
        self.batches = ({"x": normal(2, 3, 12, 12, seed=seed)} for seed in range(4))

    def get_next(self):
        return next(self.batches, None)


def static(form, activations, per_channel):
    options = {
        "quant_format": form,
        "activation_type": activations,
        "weight_type": activations,
        "per_channel": per_channel,
    }
    return lambda source, target: quantization.quantize_static(source, target, Calibration(), **options)


FORMS, TYPES = quantization.QuantFormat, quantization.QuantType
QUANTISERS = {
    "float": lambda source, target: target.write_bytes(source.read_bytes()),
    "dynamic": functools.partial(quantization.quantize_dynamic, weight_type=TYPES.QUInt8),
    "qdq-int8": static(FORMS.QDQ, TYPES.QInt8, True),
    "qdq-uint8": static(FORMS.QDQ, TYPES.QUInt8, False),
    "qoperator-int8": static(FORMS.QOperator, TYPES.QInt8, True),
    "qoperator-uint8": static(FORMS.QOperator, TYPES.QUInt8, False),
}


def check_each_node(proto, feeds):
    """Gives each node the inputs that ONNX Runtime gave it, so that steps don't add up."""
    names = [name for node in proto.graph.node for name in node.output if name]
    del proto.graph.output[:]
    proto.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, names))
    values = feeds | dict(zip(names, run_onnxruntime(proto.SerializeToString(), feeds), strict=True))
    for node in proto.graph.node:
        given = {name: values[name] for name in node.input if name in values}
        inputs, outputs = (
            list(map(onnx.helper.make_empty_tensor_value_info, ports)) for ports in (given, node.output)
        )
        constants = [tensor for tensor in proto.graph.initializer if tensor.name in node.input]
        graph = onnx.helper.make_graph([node], "one", inputs, outputs, constants)
        results = run(load(onnx.helper.make_model(graph, opset_imports=proto.opset_import)), given)
        for name, actual in zip(node.output, results, strict=True):
            if actual.dtype.itemsize == 1 and node.op_type.startswith(("QLinear", "QGemm")):
                assert np.abs(actual.astype(int) - values[name]).max() <= 1, name
            else:
                assert_close(actual, values[name], what=name)


@pytest.mark.parametrize("optimised", [False, True])
@pytest.mark.parametrize("quantiser", QUANTISERS)
def test_a_file_from_onnxruntime(quantiser, optimised, tmp_path):
    path, feeds = tmp_path / "quantised.onnx", {"x": normal(2, 3, 12, 12)}
    onnx.save(network(), tmp_path / "float.onnx")
    QUANTISERS[quantiser](tmp_path / "float.onnx", path)
    if optimised:
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
        options.optimized_model_filepath = str(tmp_path / "optimised.onnx")
        onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        path = tmp_path / "optimised.onnx"
    check_each_node(onnx.load(path), feeds)
    np.testing.assert_allclose(run(tenon.load(path), feeds)[0], run_onnxruntime(path, feeds)[0], atol=0.02)


@pytest.mark.parametrize(
    "name", ["tiny/kws_qdq", "tiny/resnet8_qdq", "tiny/vww_qdq", "wild/micro_kws_qoperator"]
)
def test_each_operator_of_a_real_file(name):
    path = shared(f"data/{name}.onnx")
    specs = json.loads((path.parent / "inputs.json").read_text())[path.name]
    uniform = np.random.default_rng(0).uniform
    feeds = {
        key: uniform(spec["low"], spec["high"], spec["shape"]).astype("f") for key, spec in specs.items()
    }
    check_each_node(onnx.load(path), feeds)
