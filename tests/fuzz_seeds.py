"""Valid models for the fuzzer to start from. `python tests/fuzz_seeds.py FOLDER` writes them there."""

import sys
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

import test_classical
import test_integer
import test_opsets
import test_quantized
import test_sequence as sequence
import test_signal
import test_tensor_operators as tensor_operators
import test_vision
from node_cases import all_cases
from one_node import Row
from random_graphs import RandomGraph

LARGEST = 30_000


def with_defaults(proto, feeds):
    """The feeds go into the file, as the defaults of its inputs. A sequence is built from its items."""
    graph = proto.graph
    for info in [info for info in graph.input if isinstance(feeds[info.name], list) and feeds[info.name]]:
        items = {f"{info.name}[{index}]": item for index, item in enumerate(feeds[info.name])}
        graph.input.remove(info)
        graph.node.insert(0, helper.make_node("SequenceConstruct", items, [info.name]))
        feeds = feeds | items
    arrays = {name: feed for name, feed in feeds.items() if isinstance(feed, np.ndarray)}
    graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in arrays.items())
    return proto.SerializeToString()


def models():
    """Each with its feeds: ONNX's own tests, and Tenon's of what those leave out."""
    for case in all_cases():
        if "expanded" not in case.name:
            yield onnx.load_from_string(case.model), case.feeds
    for module in (test_classical, test_quantized, test_signal, test_vision):
        rows = [row for table in vars(module).values() if isinstance(table, list) for row in table]
        yield from ((row.proto(), row.feeds) for row in rows if isinstance(row, Row))
    for opset, text, feeds, *_ in [*tensor_operators.LIKE_ONNXRUNTIME, *tensor_operators.LIKE_NUMPY]:
        yield tensor_operators.build(opset, text, feeds), feeds
    for opset, op, inputs, attributes, outputs in test_opsets.NODES:
        count = outputs if isinstance(outputs, int) else len(outputs)
        yield test_opsets.one_node(opset, op, inputs, attributes, count)
    for case in sequence.RECURRENT + sequence.SMALL_FUSIONS + sequence.ATTENTION + sequence.GROUPED:
        model, feeds = sequence.build(*case.values)
        yield onnx.load_from_string(model), feeds
    for layer, _ in test_integer.LAYERS.values():
        g = test_integer.Coded(np.uint8, np.int8)
        g("QuantizeLinear", layer(g), *g.scaling(1 / 64))
        yield g.proto(), g.feeds
    for graph in map(RandomGraph, range(200)):
        yield graph.proto(*graph.outputs), graph.feeds


def write(folder):
    """Names start with an operator, so that each gets an equal share of the rounds."""
    for index, (proto, feeds) in enumerate(models()):
        if len(seed := with_defaults(proto, feeds)) <= LARGEST:
            (folder / f"{proto.graph.node[-1].op_type}-{index:04}").write_bytes(seed)


if __name__ == "__main__":
    write(Path(sys.argv[1]))
