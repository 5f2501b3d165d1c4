"""Very many nodes take linear time and no deep recursion.

`test_tensor_operators.py` runs a chain of 100,000 without `--long`.
"""

import functools

import numpy as np
import onnx
import pytest

from capped import linux_only, output
from support import Graph

pytestmark = linux_only


def chain(g, count):
    step = g.constant(np.ones(4, "f"))
    return functools.reduce(lambda x, _: g("Add", x, step), range(count), g.input("x", [1, 4]))


def fan(g, count):
    x = g.input("x", [1, 4])
    return g("Sum", x, *[g("Mul", x, np.ones(4, "f")) for _ in range(count)])


def many_inputs(g, count):
    return g("Add", g("Sum", *[g.input(f"x{at}", [1, 4]) for at in range(count)]), np.ones(4, "f"))


def chain_of_constants(g, count):
    """Too wide to be folded while lowering, and each link is read at run time."""
    x, link = g.input("x", [1, 1025]), g.constant(np.ones(1025, "f"))
    for _ in range(count):
        link = g("Sqrt", link)
        x = g("Add", x, link)


# Everything runs on a stack that a frame for each node would overflow.
SCRIPT = """
import threading

def work():
    model = tenon.load("model.onnx")
    feeds = {port.name: np.ones(port.shape, "f") for port in model.inputs}
    [y] = tenon.Session(model, threads=1).run(None, feeds)
    print(y.min(), y.max())
    if EVERYTHING:
        print(str(model.summary()).count("\\n"))
        print(tenon.Trainer(model, loss="mse", threads=1).step(feeds, y + 2))

threading.stack_size(512 << 10)
threading.Thread(target=work).start()
"""


def printed(shape, count, folder, everything, seconds):
    shape(g := Graph(), count)
    onnx.save(g.proto(), folder / "model.onnx")
    return [float(word) for word in output(f"EVERYTHING = {everything}{SCRIPT}", folder, seconds, 8).split()]


@pytest.mark.parametrize("count", [4000, pytest.param(100_000, marks=pytest.mark.long)])
@pytest.mark.parametrize("shape", [chain, fan])
def test_a_large_graph_runs_is_inspected_and_trains(shape, count, tmp_path):
    least, most, lines, loss = printed(shape, count, tmp_path, everything=True, seconds=600)
    assert (least, most, loss) == (count + 1, count + 1, 4) and lines > count


# Time that grew with the square would be many minutes here.
@pytest.mark.parametrize(("shape", "count"), [(many_inputs, 100_000), (chain_of_constants, 12_000)])
def test_a_large_graph_runs(shape, count, tmp_path):
    assert printed(shape, count, tmp_path, everything=False, seconds=60) == [count + 1] * 2
