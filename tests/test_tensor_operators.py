"""What ONNX's node suite leaves out: old opsets, mixes of attributes, control flow and bad input.

Graphs are in ONNX's text form. The last node gives the outputs.
"""

import numpy as np
import onnx.parser
import pytest
from onnx import helper

import tenon
from differences import FINE, check_gradient, float_outputs
from precision import is_float, with_precision
from support import assert_close, load, normal, run, run_onnxruntime


def build(opset, text, feeds, functions=""):
    header = f'<ir_version: 10, opset_import: ["": {opset}, "local": 1]>'
    model = onnx.parser.parse_model(f"{header} test () => () {{ {text} }} {functions}")
    for name, x in feeds.items():
        code = helper.np_dtype_to_tensor_dtype(x.dtype)
        model.graph.input.append(helper.make_tensor_value_info(name, code, None))
    model.graph.output.extend(map(helper.make_empty_tensor_value_info, model.graph.node[-1].output))
    return model


def ints(values, dtype=np.int64):
    return np.array(values, dtype)


def floats(values):
    return np.array(values, np.float32)


def texts(values):
    return np.array(values, object)


def check(proto, feeds, expected):
    """Compares the outputs with `expected`, and every gradient with finite differences."""
    for actual, wanted in zip(run(load(proto), feeds), expected, strict=True):
        if wanted.dtype == object:
            assert actual.tolist() == wanted.tolist()
        else:
            assert_close(actual, np.asarray(wanted), share=1e-5)
    movable = [name for name, x in feeds.items() if is_float(x) and x.size]
    if any(is_float(y) and y.size for y in expected):
        model = load(with_precision(proto, np.float64))
        session, rng = tenon.Session(model, threads=1), np.random.default_rng(0)
        feeds = {name: x.astype(np.float64) if is_float(x) else x for name, x in feeds.items()}
        for name in movable:
            check_gradient(model, float_outputs(model, lambda: session), feeds, name, movable, [FINE], rng)


X, M, V = normal(2, 3, 4), normal(3, 4, seed=2), normal(4, seed=3)
PICTURE, EMPTY, TRUE = normal(2, 8, 4, 6), normal(2, 0, 4), np.array(True)
PLACES = ints([[[2, -1, 0, 0], [1, 1, -3, 2]], [[0, 2, 1, 1], [0, 1, 2, -2]]])

DECAY = """h, all = Loop(n, go, x) <body = step (int64 i, bool c, float[3, 4] s) => (bool d, t, float[N] u) {
    d = Identity(c)  p = Mul(s, v)  t = Tanh(p)  u = ReduceMax <axes = [0], keepdims = 0> (t) }>"""
GROW = """y = Loop("", go, x) <body = step (int64 i, bool c, s) => (bool d, t) {
    t = Add(s, v)  top = ReduceMax <keepdims = 0> (t)  d = Less(top, limit) }>"""
COLLECT = """empty = SequenceEmpty()
    list, last = Loop(n, go, empty, x) <body = step (int64 i, bool c, seq(float) l, s) => (bool d, k, t) {
        d = Identity(c)  t = Sin(s)  k = SequenceInsert(l, t) }>
    y = ConcatFromSequence <axis = -1, new_axis = 1> (list)"""
NESTED = """y = If(go) <
    then_branch = outer () => (float[3, 4] a) { stop = Not(go)  w = Exp(v)  a = If(stop) <
        then_branch = yes () => (float[3, 4] b) { b = Neg(x) },
        else_branch = no () => (float[3, 4] c) { c = Mul(x, w) }> },
    else_branch = other () => (float[3, 4] d) { d = Add(x, v) }>"""
STEP = "body = step (float[4] s, float[4] e) => (float[4] t, float[4] u) { t = Mul(s, e)  u = Cos(t) }"
SCAN = "h, all = Scan <num_scan_inputs = 1, %s, " + STEP + "> (v, x)"
SCAN_8 = "h, all = Scan <num_scan_inputs = 1, directions = [%d], " + STEP + "> (n, v, x)"

# opset, graph, feeds
LIKE_ONNXRUNTIME = [
    (7, "y = ArgMax <axis = 1> (x)", dict(x=X)),
    (13, "y = ArgMin <axis = -2, keepdims = 0, select_last_index = 1> (x)", dict(x=PLACES.astype(np.int32))),
    (9, "y, i = TopK <k = 2, axis = 1> (x)", dict(x=X)),
    (11, "y, i = TopK <largest = 0, axis = 0> (x, k)", dict(x=M, k=ints([2]))),
    (11, "y, i = TopK(x, k)", dict(x=M, k=ints([0]))),
    (11, "y = Hardmax <axis = 1> (x)", dict(x=X)),
    (13, "y = Hardmax <axis = 1> (x)", dict(x=X)),
    (11, "y = LogSoftmax(x)", dict(x=X)),
    (12, "y = Celu <alpha = 0.3> (x)", dict(x=X)),
    (9, "y = Shrink <bias = 1.5, lambd = 1.5> (x)", dict(x=PLACES.astype(np.int32))),
    (10, "y = Clip <min = -0.5> (x)", dict(x=X)),
    (13, 'y = Clip(x, "", high)', dict(x=PLACES, high=ints(1))),
    (13, "y = Mod(x, d)", dict(x=ints([7, -7, 7, -7, 0, 2**62 + 1]), d=ints([3, 3, -3, -3, -2, 7]))),
    (13, "y = Mod <fmod = 1> (x, d)", dict(x=X, d=V)),
    (15, "y = Pow(x, e)", dict(x=M, e=ints([0, 1, 2, 3]))),
    (18, "y = BitwiseNot(x)", dict(x=ints([0, 2**63 + 5], np.uint64))),
    (19, "y = Equal(a, b)", dict(a=texts([["a"], ["b"]]), b=texts(["b", "c"]))),
    (16, "y = Where(c, a, b)", dict(c=np.array([True, False]), a=texts([["a"], ["b"]]), b=texts("c"))),
    (13, "y = Cast <to = 8> (x)", dict(x=floats([0.5, -3, np.inf, -np.inf, np.nan]))),
    (13, "y = Cast <to = 8> (x)", dict(x=ints([-(2**62) - 1, 0]))),
    (13, "y = Cast <to = 1> (x)", dict(x=texts(["1e-5", "-3.25", "100"]))),
    (13, "y = Cast <to = 7> (x)", dict(x=texts(["4611686018427387905", "-3"]))),
    (11, "y = Range(a, b, c)", dict(a=ints(2**60 + 9), b=ints(2**60), c=ints(-4))),
    (11, "y = Range(a, b, c)", dict(a=floats(0.5), b=floats(3.1), c=floats(0.75))),
    (11, "y = Range(a, b, c)", dict(a=ints(3), b=ints(1), c=ints(1))),
    (11, "y = OneHot <axis = 0> (i, n, v)", dict(i=ints([[-1, 3], [0, -4]]), n=ints(3), v=floats([2, 5]))),
    (9, "y = EyeLike <k = -1, dtype = 7> (x)", dict(x=M)),
    (11, "y = ReduceL2 <axes = [0, -1], keepdims = 0> (x)", dict(x=X)),
    (13, "y = ReduceL1(x)", dict(x=PLACES)),
    (13, "y = ReduceLogSumExp <axes = [1]> (x)", dict(x=X * 100)),
    (13, "y = ReduceMean <axes = [2]> (x)", dict(x=PLACES.astype(np.int32) * 3)),
    (13, "y = ReduceProd <axes = [1]> (x)", dict(x=floats([[0, 2, 3], [0, 0, 4], [1, 2, 3]]))),
    (13, "y = ReduceSum(x, a)", dict(x=EMPTY, a=ints([1]))),
    (13, "y = ReduceMax(x)", dict(x=floats(3))),
    (14, "y = CumSum <exclusive = 1, reverse = 1> (x, a)", dict(x=X, a=ints(-2))),
    (14, "y = CumSum <exclusive = 1> (x, a)", dict(x=EMPTY, a=ints(1))),
    (13, "y = Tile(x, r)", dict(x=X[:, :1], r=ints([2, 3, 2]))),
    (13, "y = Tile(x, r)", dict(x=X, r=ints([1, 0, 2]))),
    (14, "y = Trilu <upper = 0> (x, k)", dict(x=X, k=ints(-1))),
    (9, "y = DepthToSpace <blocksize = 2> (x)", dict(x=PICTURE)),
    (11, 'y = DepthToSpace <blocksize = 2, mode = "CRD"> (x)', dict(x=PICTURE)),
    (9, "y = SpaceToDepth <blocksize = 2> (x)", dict(x=PICTURE)),
    (10, "y = ReverseSequence <batch_axis = 0, time_axis = 1> (x, n)", dict(x=X, n=ints([2, 3]))),
    (18, "y = CenterCropPad <axes = [-1, 1]> (x, s)", dict(x=X, s=ints([1, 6]))),
    (9, "y = Slice <starts = [1, -3], ends = [9, -1], axes = [1, 2]> (x)", dict(x=X)),
    (11, "a, b = Split <axis = -1, split = [1, 3]> (x)", dict(x=X)),
    (13, "y = GatherElements <axis = 1> (x, i)", dict(x=X, i=PLACES[:1, :, :3])),
    (13, "i = Expand(j, s)  y = GatherElements <axis = 1> (x, i)", dict(x=X, j=PLACES[..., :1], s=ints([4]))),
    (13, "y = GatherND <batch_dims = 1> (x, i)", dict(x=X, i=PLACES[..., :2])),
    (13, "y = GatherND(x, i)", dict(x=texts([["a", "b"], ["c", "d"]]), i=ints([[1], [-2]]))),
    (9, "y = Scatter <axis = 1> (x, i, u)", dict(x=M, i=ints([[3, 0], [1, 2]]), u=normal(2, 2))),
    *[
        (18, f'y = ScatterElements <axis = 1, reduction = "{how}"> (x, i, u)', dict(x=X, i=PLACES, u=update))
        for how in ("add", "mul", "max", "min")
        for update in [normal(2, 2, 4, seed=4)]
    ],
    (13, "y = ScatterND(x, i, u)", dict(x=X, i=ints([[1, -1], [0, 1]]), u=M[:2])),
    (13, "y = NonZero(x)", dict(x=PLACES)),
    (13, "y = NonZero(x)", dict(x=EMPTY)),
    (11, "y = Compress <axis = -1> (x, c)", dict(x=X, c=np.array([True, False, True]))),
    (11, "y, a, b, c = Unique <axis = -1, sorted = 0> (x)", dict(x=ints([[3, 1, 3], [2, 5, 2]]))),
    (11, "y, a, b, c = Unique(x)", dict(x=texts(["b", "a", "b"]))),
    (11, "y = Det(x)", dict(x=normal(2, 5, 5))),
    (11, "y = Det(x)", dict(x=floats([[1, 0, 2], [3, 0, 4], [5, 0, 7]]))),
    (
        13,
        "y = SoftmaxCrossEntropyLoss <ignore_index = -100> (x, t, w)",
        dict(x=X, t=ints([[0, -100, 2, 1], [1, 1, -100, 0]]), w=floats([1, 2, 3])),
    ),
    (
        13,
        """l = SplitToSequence <axis = 2> (x, n)  k = SequenceErase(l, p)
        y = ConcatFromSequence <axis = 2> (k)""",
        dict(x=normal(2, 2, 50), n=ints(2), p=ints(-3)),
    ),
    (
        17,
        """l = SplitToSequence <keepdims = 0> (x)
        k = SequenceMap <body = each (float[4] e, float[4] w) => (float[4] p) { p = Mul(e, w) }> (l, v)
        y = SequenceAt(k, i)""",
        dict(x=M, v=V, i=ints(-1)),
    ),
    (13, NESTED, dict(go=TRUE, x=M, v=V)),
    (13, NESTED, dict(go=np.array(False), x=M, v=V)),
    (13, DECAY, dict(n=ints(5), go=TRUE, x=M, v=V)),
    (13, GROW, dict(go=TRUE, x=M, v=V, limit=floats(9))),
    (13, COLLECT, dict(n=ints(3), go=TRUE, x=M)),
    (9, SCAN % "scan_input_directions = [1]", dict(v=V, x=normal(40, 4))),
    (11, SCAN % "scan_input_axes = [-1], scan_output_axes = [1]", dict(v=V, x=M.T.copy())),
    (11, SCAN % "scan_output_directions = [1]", dict(v=V, x=M)),
    (8, SCAN_8 % 0, dict(n=ints([3, 1]), v=M[:2], x=X)),
    (8, SCAN_8 % 1, dict(n=ints([3, 3]), v=M[:2], x=X)),
]

# opset, graph, feeds, outputs
LIKE_NUMPY = [
    (6, "y = Add <broadcast = 1, axis = 0> (x, b)", dict(x=X, b=V[:2]), [X + V[:2, None, None]]),
    (1, "y = Less <broadcast = 1, axis = 1> (x, b)", dict(x=X, b=V[:3]), [np.less(X, V[:3, None])]),
    (1, 'y = Cast <to = "INT32"> (x)', dict(x=X * 9), [(X * 9).astype(np.int32)]),
    (1, "y = Tile(x, n, a)", dict(x=M, n=ints(2), a=ints(1)), [np.tile(M, (1, 2))]),
    (1, "y = Reshape <shape = [0, -1]> (x)", dict(x=X), [X.reshape(2, -1)]),
    (1, "y = Selu(x)", dict(x=X), [1.0507 * np.where(X > 0, X, 1.6732 * np.expm1(X))]),
    (9, "y = OneHot(i, n, v)", dict(i=ints([-1, 1]), n=ints(2), v=ints([0, 1])), [ints([[0, 0], [0, 1]])]),
    (29, "y = Log1p(x)", dict(x=V * 1e-9), [np.log1p(V * 1e-9)]),
    (29, "y = Expm1(x)", dict(x=X), [np.expm1(X)]),
    (29, "y = LogCumSumExp <axis = 1> (x)", dict(x=M * 50), [np.logaddexp.accumulate(M * 50, 1)]),
    (
        26,
        "y = CumProd <reverse = 1> (x, a)",
        dict(x=floats([2, 3, 0, 4, 5]), a=ints(0)),
        [floats([0, 0, 0, 20, 5])],
    ),
    *[
        (
            29,
            "y = GroupedMatMul(x, w, i, b)",
            dict(x=M[:, :3], w=X, i=choices, b=M[:2]),
            [np.einsum("mk,mskn->msn", M[:, :3], X[choices]) + M[choices]],
        )
        for choices in [ints([[0, 1], [1, 1], [1, 0]]), ints([[], [], []])]
    ],
    (13, DECAY, dict(n=ints(0), go=TRUE, x=M, v=V), [M, M[:0]]),
    (13, DECAY, dict(n=ints(9), go=~TRUE, x=M, v=V), [M, M[:0]]),
    (11, SCAN % "scan_output_axes = [1]", dict(v=V, x=M[:0]), [V, M[:0].T]),
    (8, SCAN_8 % 0, dict(n=ints([]), v=M[:0], x=X[:0]), [M[:0], X[:0]]),
    (8, "y = Affine <alpha = 2.0, beta = 1.0> (x)", dict(x=X), [2 * X + 1]),
    (8, "y = Scale <scale = 3.0> (x)", dict(x=X), [3 * X]),
    (8, "y = ScaledTanh <alpha = 2.0, beta = 3.0> (x)", dict(x=X), [2 * np.tanh(3 * X)]),
    (8, "y = ParametricSoftplus <alpha = 2.0, beta = 3.0> (x)", dict(x=X), [2 * np.logaddexp(0, 3 * X)]),
    (8, "y = Crop <border = [1, 2, 3, 0]> (x)", dict(x=PICTURE), [PICTURE[..., 2:, 1:3]]),
    (8, "y = Crop <border = [1, 2, 0, 0], scale = [1, 4]> (x)", dict(x=PICTURE), [PICTURE[..., 2:3, 1:5]]),
    (
        8,
        "y = ImageScaler <scale = 2.0, bias = [1.0, 2.0, 3.0]> (x)",
        dict(x=X[..., None]),
        [2 * X[..., None] + floats([1, 2, 3]).reshape(3, 1, 1)],
    ),
    (9, "y = DynamicSlice(x, a, b, c)", dict(x=M, a=ints([1]), b=ints([-1]), c=ints([1])), [M[:, 1:-1]]),
    (
        8,
        "y = ConstantFill <input_as_shape = 1, extra_shape = [1], value = 7.0> (s)",
        dict(s=ints([2])),
        [floats([[7], [7]])],
    ),
]

EQUATIONS = [
    ("ij,jk", [(2, 3), (3, 4)]),
    ("bhid,bhjd->bhij", [(2, 3, 4, 5), (2, 3, 6, 5)]),
    ("...ij,...jk->...ik", [(2, 1, 3, 4), (5, 4, 2)]),
    ("i...,...i", [(3, 2), (2, 3)]),
    ("iji->j", [(3, 2, 3)]),
    ("iii", [(3, 3, 3)]),
    ("aB", [(2, 3)]),
    ("ij,kl,jk->li", [(2, 3), (4, 5), (3, 4)]),
    ("i,j,->ji", [(2,), (3,), ()]),
    ("ij,ij,ij->i", [(2, 3), (2, 1), (1, 3)]),
    ("abc,cd->d", [(2, 3, 4), (4, 5)]),
    ("ij,jk", [(2, 0), (0, 4)]),
]

# opset, graph, feeds, part of the message
REFUSED = [
    (13, "y = GatherElements(x, i)", dict(x=M, i=ints([[3]])), "out of range"),
    (13, "y = GatherElements(x, i)", dict(x=M, i=ints([0])), "don't fit"),
    (13, "y = GatherND(x, i)", dict(x=M, i=ints([[0, 4]])), "out of range"),
    (13, "y = GatherND <batch_dims = 5> (x, i)", dict(x=M, i=ints([[0]])), "don't fit"),
    (13, "y = ScatterND(x, i, u)", dict(x=M, i=ints([[-4]]), u=M[:1]), "out of range"),
    (13, "y = ScatterND(x, i, u)", dict(x=M, i=ints([[0]]), u=M), "its updates"),
    (18, 'y = ScatterND <reduction = "or"> (x, i, u)', dict(x=M, i=ints([[0]]), u=M[:1]), "not one of"),
    (24, "y = TensorScatter(x, u, i)", dict(x=X, u=X[:, :2], i=ints([0, 2])), "out of range"),
    (10, "y = ReverseSequence(x, n)", dict(x=M, n=ints([1, 1, 4, 1])), "out of range"),
    (13, "y = NegativeLogLikelihoodLoss(x, t)", dict(x=M, t=ints([0, -1, 0])), "out of range"),
    (13, "y = ArgMax <axis = 1> (x)", dict(x=EMPTY), "is empty"),
    (11, "y, i = TopK(x, k)", dict(x=M, k=ints([5])), "top 5"),
    (11, "y = Range(a, b, a)", dict(a=ints(0), b=ints(3)), "delta is zero"),
    (11, "y = Range(a, b, a)", dict(a=ints(1), b=ints(2**62)), "too large"),
    (13, "y = Tile(x, r)", dict(x=M, r=ints([2**62, 2**62])), "too large"),
    (13, "y = DepthToSpace <blocksize = 0> (x)", dict(x=PICTURE), "blocksize"),
    (13, "y = SpaceToDepth <blocksize = 4> (x)", dict(x=PICTURE), "doesn't divide"),
    (13, "y = Cast <to = 1> (x)", dict(x=texts(["one"])), "`one`"),
    (26, "y = BitCast <to = 7> (x)", dict(x=M), "can't be read as"),
    (13, "y = Det(x)", dict(x=M), "square"),
    (13, 'y = Einsum <equation = "ij,ij"> (x, w)', dict(x=M, w=M.T.copy()), "sizes 3 and 4"),
    (13, 'y = Einsum <equation = "ij->ik"> (x)', dict(x=M), "no input has"),
    (13, 'y = Einsum <equation = "i..j"> (x)', dict(x=M), "only letters"),
    (13, "l = SequenceConstruct(x)  y = SequenceAt(l, i)", dict(x=M, i=ints(1)), "out of range"),
    (18, "o = Optional()  y = OptionalGetElement(o)", {}, "holds nothing"),
    (13, NESTED, dict(go=np.array([True, True]), x=M, v=V), "one boolean"),
    (11, SCAN % "scan_input_axes = [0, 0]", dict(v=V, x=M), "2 entries"),
    pytest.param(
        13, GROW, dict(go=TRUE, x=M, v=V * 0, limit=floats(9)), "has not ended", marks=pytest.mark.long
    ),
    pytest.param(13, COLLECT, dict(n=ints(2**63 - 1), go=TRUE, x=M), "loops end", marks=pytest.mark.long),
]


def operator(value):
    """A test's name: the operator of its graph's last plain node."""
    return build(13, value, {}).graph.node[-1].op_type if isinstance(value, str) and "=" in value else None


@pytest.mark.parametrize(("opset", "text", "feeds"), LIKE_ONNXRUNTIME, ids=operator)
def test_matches_onnxruntime(opset, text, feeds):
    proto = build(opset, text, feeds)
    check(proto, feeds, run_onnxruntime(proto.SerializeToString(), feeds))


@pytest.mark.parametrize(("opset", "text", "feeds", "expected"), LIKE_NUMPY, ids=operator)
def test_matches_numpy(opset, text, feeds, expected):
    check(build(opset, text, feeds), feeds, expected)


@pytest.mark.parametrize(("equation", "shapes"), EQUATIONS)
def test_einsum(equation, shapes):
    feeds = {f"x{index}": normal(*shape, seed=index) for index, shape in enumerate(shapes)}
    feeds = {name: np.asarray(x) for name, x in feeds.items()}
    proto = build(13, f'y = Einsum <equation = "{equation}"> ({", ".join(feeds)})', feeds)
    check(proto, feeds, [np.einsum(equation, *feeds.values())])


@pytest.mark.parametrize(("opset", "text", "feeds", "message"), REFUSED, ids=operator)
def test_bad_input_is_an_error_that_names_the_node(opset, text, feeds, message):
    with pytest.raises(tenon.Error, match=f"(?s)node `.*{message}"):
        run(load(build(opset, text, feeds)), feeds)


def test_functions_pass_on_attributes_and_absent_inputs():
    header = '<domain: "local", opset_import: ["": 18, "local": 1]>'
    functions = f"""
        {header} Inner <slope: float = 0.5> (a, low) => (b) {{
            c = LeakyRelu <alpha: float = @slope> (a)  b = Clip(c, low) }}
        {header} Outer <rate> (a) => (b) {{
            c = local.Inner <slope: float = @rate> (a)  b = local.Inner(c) }}"""
    proto = build(18, "y = local.Outer <rate = 0.25> (x)", dict(x=X), functions)
    check(proto, dict(x=X), [np.where(X > 0, X, X / 8)])


def test_a_loop_that_the_data_ends_runs_thousands_of_iterations():
    feeds = dict(go=TRUE, x=np.zeros(4, np.float32), v=floats([1, 0, -1, 0.5]), limit=floats(5000))
    model = load(build(13, GROW, feeds))
    assert run(model, feeds)[0].tolist() == [5000, 0, -5000, 2500]
    assert tenon.gradients(model, feeds, dict(y=floats([1, 2, 3, 4])), ["v"])["v"][1] == 10000


@pytest.mark.long
def test_a_graph_of_a_hundred_thousand_nodes_runs():
    text = "\n".join(f"x{index + 1} = Add(x{index}, one)" for index in range(100_000))
    feeds = dict(x0=floats([0, 1]), one=floats(1))
    assert run(load(build(13, text, feeds)), feeds)[0].tolist() == [100_000, 100_001]


CHANCES = floats([0.1, 0.0, 0.6, 0.3])
# graph, feeds, mean, deviation
DISTRIBUTIONS = [
    ("RandomUniform <shape = [20000], low = 1.0, high = 4.0, seed = %s> ()", {}, 2.5, 0.75**0.5),
    ("RandomNormal <shape = [20000], mean = 3.0, scale = 2.0, seed = %s> ()", {}, 3, 2),
    ("RandomNormalLike <dtype = 11, seed = %s> (x)", dict(x=ints([0] * 20000)), 0, 1),
    ("RandomUniformLike <seed = %s> (x)", dict(x=normal(20000)), 0.5, 12**-0.5),
    ("Bernoulli <seed = %s> (x)", dict(x=floats([0.2] * 20000)), 0.2, 0.4),
    (
        "Multinomial <sample_size = 20000, seed = %s> (x)",
        dict(x=np.log(CHANCES[None] + 1e-30)),
        2.1,
        0.69**0.5,
    ),
    ("Dropout <seed = %.0f> (x, r, on)", dict(x=floats([1] * 20000), r=floats(0.2), on=TRUE), 1, 0.5),
]


@pytest.mark.parametrize(("text", "feeds", "mean", "deviation"), DISTRIBUTIONS)
def test_random_numbers_follow_their_distribution_and_their_seed(text, feeds, mean, deviation):
    def session(seed, before=""):
        return tenon.Session(load(build(15, f"{before} y = {text % seed}", feeds)))

    first = session(1.0)
    [y], [later] = first.run(None, feeds), first.run(None, feeds)
    assert (y.mean(), y.std()) == pytest.approx((mean, deviation), abs=0.03 * deviation)
    [_, again] = session(1.0, before="other = RandomUniform <shape = [1]> ()").run(["other", "y"], feeds)
    assert np.array_equal(y, again)
    assert not np.array_equal(y, later) and not np.array_equal(y, session(2.0).run(None, feeds)[0])
