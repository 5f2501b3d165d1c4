"""Rewrites a model to compute in one float type, so that finite differences can be trusted."""

import numpy as np
import onnx
from onnx import AttributeProto, TensorProto, helper, numpy_helper

FLOATS = {TensorProto.FLOAT16, TensorProto.BFLOAT16, TensorProto.FLOAT, TensorProto.DOUBLE}
# Attributes that hold an element type.
TYPE_ATTRIBUTES = {
    "to",
    "dtype",
    "output_dtype",
    "output_datatype",
    "stash_type",
    "softmax_precision",
    "precision",
}
STASHING = {"LayerNormalization", "RMSNormalization", "GroupNormalization"}


def is_float(value):
    return isinstance(value, np.ndarray) and value.dtype.name in ("float16", "bfloat16", "float32", "float64")


def with_precision(model, dtype):
    """A copy of `model` in which every ordinary float is a `dtype`."""
    model = onnx.ModelProto.FromString(model.SerializeToString())
    code = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    _convert_graph(model.graph, code)
    for function in model.functions:
        for node in function.node:
            _convert_node(node, code)
    return model


def _convert_graph(graph, code):
    for info in [*graph.input, *graph.output, *graph.value_info]:
        _convert_type(info.type, code)
    for tensor in graph.initializer:
        _convert_tensor(tensor, code)
    for node in graph.node:
        _convert_node(node, code)


def _convert_type(type_proto, code):
    kind = type_proto.WhichOneof("value")
    if kind in ("sequence_type", "optional_type"):
        _convert_type(getattr(type_proto, kind).elem_type, code)
    elif kind == "tensor_type" and type_proto.tensor_type.elem_type in FLOATS:
        type_proto.tensor_type.elem_type = code


def _convert_tensor(tensor, code):
    if tensor.data_type in FLOATS:
        array = numpy_helper.to_array(tensor).astype(helper.tensor_dtype_to_np_dtype(code))
        tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))


def _convert_node(node, code):
    _spell_out_defaults(node)
    for attribute in node.attribute:
        if attribute.ref_attr_name:
            continue
        if node.op_type == "Constant" and attribute.name in ("value_float", "value_floats"):
            value = np.array(helper.get_attribute_value(attribute), np.float32)
            attribute.CopyFrom(helper.make_attribute("value", numpy_helper.from_array(value)))
        if attribute.type == AttributeProto.GRAPH:
            _convert_graph(attribute.g, code)
        elif attribute.type == AttributeProto.TENSOR:
            _convert_tensor(attribute.t, code)
        elif attribute.type == AttributeProto.TYPE_PROTO:
            _convert_type(attribute.tp, code)
        elif attribute.name in TYPE_ATTRIBUTES and attribute.i in FLOATS:
            attribute.i = code


def _spell_out_defaults(node):
    """Some attributes mean float32 by their absence."""
    given = {attribute.name for attribute in node.attribute}
    if node.op_type in STASHING and "stash_type" not in given:
        node.attribute.append(helper.make_attribute("stash_type", TensorProto.FLOAT))
    if node.op_type == "SequenceEmpty" and not given:
        node.attribute.append(helper.make_attribute("dtype", TensorProto.FLOAT))
    if node.op_type == "ConstantOfShape" and not given:
        node.attribute.append(
            helper.make_attribute("value", numpy_helper.from_array(np.zeros(1, np.float32)))
        )
