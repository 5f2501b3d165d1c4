"""A small file that asks for too much is refused, under a cap on memory and on time. See docs/limits.md."""

import gzip
import io
import re
import struct
import zipfile
import zlib

import numpy as np
import onnx
import pytest
from onnx import helper

import tenon
from capped import linux_only, output, refusal
from support import Graph, load, run
from test_tensor_operators import build

pytestmark = linux_only

# The code that a first call pages in, with room to spare.
LITTLE = 100e6
NO_ROOM = "`ulimit -v` has only"


def ints(name, *values):
    return f"{name} = Constant <value_ints = {list(values)}> ()\n"


def zeros(name, *shape, dtype="float"):
    return (
        ints(f"{name}_shape", *shape)
        + f"{name} = ConstantOfShape <value = {dtype}[1] {{0}}> ({name}_shape)\n"
    )


def doubled_text(times):
    joins = (f"s{at + 1} = StringConcat(s{at}, s{at})\n" for at in range(times))
    return 's0 = Constant <value_strings = ["abcdefgh"]> ()\n' + "".join(joins)


QUANTISED = """s = Constant <value_float = 0.5> ()
    real = DequantizeLinear(x, s)
    sum = Add(real, real)
    y = QuantizeLinear(sum, s)"""
POOL = "y = MaxPool <kernel_shape = [3], pads = [1, 1]> (x)"
GRAPHS = {
    "a shape beyond any machine": (zeros("y", 2**30, 2**30), "too large for any machine"),
    "too many axes": (zeros("y", *[1] * 33), "33 axes; the limit is 32"),
    "a tensor": (zeros("x", 2**18, 2**18) + "y = Softmax(x)", NO_ROOM),
    "a plan of tensors that each fit": (
        zeros("x", 2**13, 2**13)
        + "".join(f"r{at} = RandomUniformLike(x)\n" for at in range(3))
        + "y = Concat <axis = 0> (r0, r1, r2)",
        NO_ROOM,
    ),
    "a table made while lowering": (zeros("x", 2**18, 2**18) + "y = Trilu(x)", NO_ROOM),
    "a pool's long axis": (zeros("x", 1, 1, 2**30) + POOL, NO_ROOM),
    "an average's long axis": (
        zeros("x", 1, 1, 2**31 - 9) + "y = AveragePool <kernel_shape = [3]> (x)",
        NO_ROOM,
    ),
    "a convolution's channels": (
        zeros("x", 1, 2**30, 3) + zeros("w", 2**30, 1, 3) + f"y = Conv <group = {2**30}> (x, w)",
        NO_ROOM,
    ),
    "quantised channels": (zeros("x", 2, 2**31, 2, dtype="uint8") + QUANTISED, NO_ROOM),
    "regions": (
        zeros("x", 1, 1, 4, 4)
        + zeros("r", 2**31, 4)
        + zeros("i", 2**31, dtype="int64")
        + "y = RoiAlign <sampling_ratio = 2> (x, r, i)",
        NO_ROOM,
    ),
    "unrolled tokens": (
        zeros("x", 1, 2**31, 2)
        + 'y = LinearAttention <q_num_heads = 1, kv_num_heads = 1, update_rule = "linear"> (x, x, x)',
        "more than 2000000 nodes",
    ),
    "a long sequence": (zeros("x", 2**32, 0) + "y = SplitToSequence(x)", "more than 2000000 nodes"),
    "many strings": (doubled_text(0) + ints("n", 25_000_000) + "y = Expand(s0, n)", NO_ROOM),
    "sequences of sequences": (
        zeros("x", 1)
        + "s = SequenceConstruct(x)\n y = SequenceMap <body = b (e) => (o) { o = Identity(s) }> (s)",
        "SequenceMap.*expected a tensor",
    ),
}


@pytest.mark.parametrize(("text", "message"), GRAPHS.values(), ids=GRAPHS)
def test_a_graph_is_refused_before_it_takes_memory(text, message, tmp_path):
    onnx.save(build(21, text, {}), tmp_path / "model.onnx")
    expect('run("model.onnx")', tmp_path, message)


def expect(statement, folder, message):
    said, growth = refusal(statement, folder)
    assert re.search(message, said) and growth < LITTLE


LOOP = 'y = Loop(n, "", x) <body = b (i, c, s) => (d, t) { d = Identity(c)\n t = Tanh(s)\n }>'
GROWING = {
    "a pool's table": zeros("x", 1, 1, 15_000_000) + POOL,
    "joined text": doubled_text(17) + ints("n", 60) + "x = Expand(s17, n)\n y = StringConcat(x, x)",
    "repeated text": doubled_text(17) + ints("n", 100_000) + "y = Expand(s17, n)",
    "printed numbers": zeros("x", 5_000_000) + "y = Cast <to = 8> (x)",
    "an unrolled loop": zeros("x", 2000) + ints("n", 600_000) + LOOP,
}


@pytest.mark.parametrize("text", GROWING.values(), ids=GROWING)
def test_what_starts_small_is_refused_once_it_outgrows_the_memory(text, tmp_path):
    onnx.save(build(21, text, {}), tmp_path / "model.onnx")
    assert NO_ROOM in refusal('run("model.onnx")', tmp_path, gibibytes=0.16)[0]


def test_a_pass_gives_way_where_its_table_would_not_fit(tmp_path):
    proto = build(21, QUANTISED, {"x": np.zeros(1, np.uint8)})
    onnx.save(proto, tmp_path / "model.onnx")
    code = 'print(run("model.onnx", x=np.ones(15_000_000, "u1"))[0].mean())'
    assert output(code, tmp_path, gibibytes=0.16) == "2.0\n"


def test_stored_tensors_that_claim_more_than_they_hold(tmp_path):
    proto = build(21, "y = Identity(w)", {})
    weight = proto.graph.initializer.add(name="w", data_type=1, dims=[2**18, 2**18], raw_data=bytes(4))
    (tmp_path / "model.onnx").write_bytes(proto.SerializeToString())
    expect('run("model.onnx")', tmp_path, "`w`.*the file holds 4")

    weight.ClearField("raw_data")
    weight.data_location = onnx.TensorProto.EXTERNAL
    weight.external_data.add(key="location", value="data")
    (tmp_path / "model.onnx").write_bytes(proto.SerializeToString())
    (tmp_path / "data").write_bytes(bytes(4))
    expect('run("model.onnx")', tmp_path, "`w`.*which has only 4")

    del proto.graph.initializer[:]
    values, places = helper.make_tensor("w", 1, [1], [1]), helper.make_tensor("", 7, [1], [0])
    proto.graph.sparse_initializer.append(helper.make_sparse_tensor(values, places, [2**18, 2**18]))
    (tmp_path / "model.onnx").write_bytes(proto.SerializeToString())
    expect('run("model.onnx")', tmp_path, "`w`.*(allocate|needs)")


def test_an_export_checks_the_declared_size_of_an_input(tmp_path):
    g = Graph()
    g("Conv", g.input("x", [1, 1, 2**63 - 1]), g.weight(1, 1, 3), pads=[1, 1])
    with pytest.raises(tenon.Error, match="input `x`.*too large for any machine"):
        tenon.export_c(g.model(), tmp_path)


def field(tag, contents):
    """A protobuf field, with its length in five bytes."""
    length = [len(contents) >> shift & 0x7F | 0x80 * (shift < 28) for shift in range(0, 35, 7)]
    return bytes([tag << 3 | 2, *length]) + contents


def test_a_file_of_empty_messages(tmp_path):
    (tmp_path / "model.onnx").write_bytes(b"\x08\x02" + field(7, field(1, b"\x2a\x00" * 2_000_000)))
    expect('run("model.onnx")', tmp_path, f"model.onnx.*{NO_ROOM}")


def test_a_file_that_is_measured_first_still_loads(tmp_path):
    g = Graph()
    g("ReduceSum", g.constant(np.ones(5_000_000, "f")), keepdims=0)
    onnx.save(g.proto(), tmp_path / "model.onnx")
    assert float(output('print(*run("model.onnx"))', tmp_path)) == 5e6


def nested(depth):
    """The bytes of a model with graphs inside graphs. The `onnx` package would not read the deepest."""
    graph = field(12, field(1, b"y")) + field(1, field(1, b"x") + field(2, b"y") + field(4, b"Neg"))
    other = field(5, field(1, b"else_branch") + field(6, graph))
    for _ in range(depth):
        taken = field(5, field(1, b"then_branch") + field(6, graph))
        graph = field(12, field(1, b"y")) + field(
            1, field(1, b"go") + field(2, b"y") + field(4, b"If") + taken + other
        )
    return b"\x08\x02" + field(7, field(11, field(1, b"x")) + field(11, field(1, b"go")) + graph)


def test_graphs_nest_as_deep_as_stated():
    assert run(tenon.load(nested(31)), {"x": np.float32(2), "go": np.array(True)}) == [-2]
    for depth, message in [(32, "nested more than 31 deep"), (5000, "recursion limit")]:
        with pytest.raises(tenon.Error, match=message):
            tenon.load(nested(depth))


def test_functions_nest_as_deep_as_stated():
    def calls(depth):
        header = '<domain: "local", opset_import: ["": 21, "local": 1]>'
        bodies = ["Neg(x)", *(f"local.f{at}(x)" for at in range(depth - 1))]
        functions = "".join(f"{header} f{at} (x) => (y) {{ y = {body} }}" for at, body in enumerate(bodies))
        return run(load(build(21, zeros("x", 1) + f"y = local.f{depth - 1}(x)", {}, functions)), {})

    assert calls(63) == [0]
    with pytest.raises(tenon.Error, match="nest over 64 deep"):
        calls(64)


def npy(shape, descr="<f4", elements=b""):
    file = io.BytesIO()
    np.lib.format.write_array_header_1_0(file, {"descr": descr, "fortran_order": False, "shape": shape})
    return file.getvalue() + elements


def npz(array, claimed=None):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("x.npy", array)
        archive.infolist()[0].file_size = claimed or len(array)
    return file.getvalue()


def idx(*shape, elements=b"", pack=bytes):
    labels = struct.pack(">2I", 0x801, shape[0]) + elements
    pictures = struct.pack(">4I", 0x803, *shape) + elements
    return {"train-images-idx3-ubyte": pack(pictures), "train-labels-idx1-ubyte": pack(labels)}


MANY = 15_000_000
DATA = {
    "an array": (lambda: {"a.npz": npz(npy((2**18, 2**18)))}, "a.npz.*cut off"),
    "an archive": (lambda: {"a.npz": npz(npy((2**27,)), 2**30)}, "a.npz.*claims to hold"),
    "tiny strings": (lambda: {"a.npz": npz(npy((MANY,), "|S1", bytes(MANY)))}, f"a.npz.*{NO_ROOM}"),
    "gzipped pictures": (lambda: idx(2**16, 2**10, 2**10, pack=gzip.compress), "ubyte.*cut off"),
    "tiny pictures": (lambda: idx(MANY, 1, 1, elements=bytes(MANY), pack=gzip.compress), f"ubyte.*{NO_ROOM}"),
}


@pytest.mark.parametrize(("files", "message"), DATA.values(), ids=DATA)
def test_data_is_refused_before_it_takes_memory(files, message, tmp_path):
    files = files()
    for name, contents in files.items():
        (tmp_path / name).write_bytes(contents)
    expect(f"tenon.evaluate(tenon.load({classifier()}), {next(iter(files))!r})", tmp_path, message)


def classifier():
    g = Graph()
    g("Flatten", g("GlobalAveragePool", g.input("x", ["batch", 3, 4, 4])))
    return g.proto().SerializeToString()


def command(line, folder, gibibytes=1):
    """What a command that fails says, under the caps."""
    start = (
        f"import os; os.dup2(1, 2); from tenon.__main__ import main; sys.argv = {line.split()}; assert main()"
    )
    printed = output(start, folder, gibibytes=gibibytes)
    assert "a bug in Tenon" not in printed and "panicked" not in printed
    return printed


@pytest.mark.parametrize(("side", "message"), [(16385, "too large"), (16384, NO_ROOM)])
def test_a_picture_that_claims_a_size(side, message, tmp_path):
    def chunk(contents):
        return struct.pack(">I", len(contents) - 4) + contents + struct.pack(">I", zlib.crc32(contents))

    header = b"IHDR" + struct.pack(">2I5B", side, side, 8, 6, 0, 0, 0)
    chunks = map(chunk, [header, b"IDAT" + zlib.compress(bytes(99)), b"IEND"])
    (tmp_path / "a.png").write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(chunks))
    (tmp_path / "model.onnx").write_bytes(classifier())
    assert message in command("tenon run model.onnx a.png --threads 1", tmp_path)


DOUBLE = "{% for I in range(16) %}{% set A %}{{A}}{{A}}{% endset %}{% endfor %}"
VARIABLES = "$A0=" + "x" * 2000 + "\n" + "".join(f"$A{at + 1}=${{A{at}}}${{A{at}}}\n" for at in range(10))
KEYS = "".join(f"K{at}=${{A10}}\n" for at in range(900))
INI = {
    "a template": ("[a@t]\nA=xxxxxxxx\n", DOUBLE + "{{A}}" * 5000, "without end"),
    "templates": ("".join(f"[a{at}@t]\nA=xxxxxxxx\n" for at in range(5000)), DOUBLE + "K={{A}}", "grows to"),
    "variables": (f"{VARIABLES}[a@t]\n{KEYS}", "", "grows to"),
    "keys": ("[a@t]\n", "{% for I in range(2000) %}K{{I}}=1\n{% endfor %}", "more than 1000 keys"),
    "inherited keys": (f"[a]\n{KEYS}" + "".join(f"[b{at}] a\n" for at in range(19000)), "", "grows to"),
    "weights": (
        "[sp]\nSize=1024 1024\n[fc]\nInput=sp\nType=Fc\nNbOutputs=131072\n[fc.Target]",
        "",
        "allocate|needs",
    ),
}


@pytest.mark.parametrize(("ini", "template", "message"), INI.values(), ids=INI)
def test_an_ini_file_that_grows(ini, template, message, tmp_path):
    (tmp_path / "net.ini").write_text(ini)
    (tmp_path / "t").write_text(template)
    assert re.search(message, command("tenon convert net.ini --params /dev/null --out net.onnx", tmp_path))


def test_an_ini_file_whose_weights_fit_only_once(tmp_path):
    (tmp_path / "net.ini").write_text(
        "[sp]\nSize=100 250\n[fc]\nInput=sp\nType=Fc\nNbOutputs=1000\n[fc.Target]"
    )
    said = command("tenon convert net.ini --params /dev/null --out net.onnx", tmp_path, gibibytes=0.16)
    assert "`fc`" in said and NO_ROOM in said
