"""Layers: what they write is valid ONNX, means what it should, and refuses mistakes where they are made."""

import numpy as np
import onnx
import pytest

import tenon
from support import assert_close, initializers, normal, run, run_onnxruntime, shared, small_cnn
from tenon import nn

PICTURES, SEQUENCES = ["batch", 4, 8, 6], ["batch", "time", 6]


def checked(model, feeds):
    """Tenon's outputs, which the checker, the declared shapes and ONNX Runtime all agree with."""
    onnx.checker.check_model(model.to_bytes(), full_check=True)
    outputs = run(model, feeds)
    for port, output, expected in zip(
        model.outputs, outputs, run_onnxruntime(model.to_bytes(), feeds), strict=True
    ):
        assert_close(output, expected, least=1e-6, what=port.name)
        assert all(
            size == own for size, own in zip(port.shape, output.shape, strict=True) if isinstance(size, int)
        )
    return outputs


def sample(shape, seed=1):
    return normal(*({"batch": 3, "time": 5, "side": 9}.get(size, size) for size in shape), seed=seed)


LAYERS = {
    "dense": (["batch", 6], nn.Dense(3), ["batch", 3]),
    "dense on steps": (SEQUENCES, nn.Dense(3, bias=False), ["batch", "time", 3]),
    "conv": (PICTURES, nn.Conv(5, 3), ["batch", 5, 8, 6]),
    "conv strided": (PICTURES, nn.Conv(6, (4, 3), stride=(3, 2), groups=2), ["batch", 6, 3, 3]),
    "conv dilated": (PICTURES, nn.Conv(2, 2, dilation=2, padding="valid"), ["batch", 2, 6, 4]),
    "conv free": (["batch", 2, "side"], nn.Conv(2, 3, stride=2), ["batch", 2, None]),
    "conv 3-d": (["batch", 2, 3, 4, 5], nn.Conv(3, 2, padding=1), ["batch", 3, 4, 5, 6]),
    "transposed": (PICTURES, nn.ConvTranspose(2, (3, 1), stride=2), ["batch", 2, 16, 12]),
    "batch norm": (PICTURES, nn.BatchNorm(), PICTURES),
    "layer norm": (SEQUENCES, nn.LayerNorm(), SEQUENCES),
    "group norm": (PICTURES, nn.GroupNorm(2), PICTURES),
    "attention": (SEQUENCES, nn.Attention(2, width=8, causal=True), ["batch", "time", 8]),
    "gru": (SEQUENCES, lambda x: nn.GRU(4, layers=2, bidirectional=True)(x)[0], ["batch", "time", 8]),
    "rnn state": (SEQUENCES, lambda x: nn.RNN(4)(x)[1][0], ["batch", 4]),
    "pools": (
        PICTURES,
        lambda x: nn.average_pool(nn.max_pool(nn.Conv(4, 1)(x)), 3, 1, "same"),
        ["batch", 4, 4, 3],
    ),
    "upsample": (PICTURES, lambda x: nn.upsample(nn.Conv(1, 1)(x), (2, 3), "linear"), ["batch", 1, 16, 18]),
    "dropout": (PICTURES, lambda x: nn.Dense(2)(nn.dropout(nn.global_max_pool(x), 0.1)), ["batch", 2]),
}


@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_has_its_shape_runs_everywhere_and_learns(name):
    shape, layer, expected = LAYERS[name]
    x = nn.input("x", shape)
    y = layer(x)
    assert y.shape == expected
    model, feeds = nn.model(x, y), {"x": sample(shape)}
    targets = checked(model, feeds)[0] * 0.5 + 1
    trainer = tenon.Trainer(model, "mse", tenon.optim.Adam(0.02))
    losses = [trainer.step(feeds, targets) for _ in range(15)]
    assert losses[-1] < 0.9 * losses[0]
    before, after = model.parameters(), trainer.model.parameters()
    assert all(np.any(before[name] != after[name]) for name in before if not name.endswith("key.bias"))


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


FUNCTIONS = {
    "arithmetic": (lambda x: 1 - (x * 2 + x) / 3 - 2 / (x**2 + 1), None),
    "arrays": (lambda x: np.arange(6.0, dtype="f") * x @ np.ones((6, 2), "f"), None),
    "comparisons": (
        lambda x: ((x > 0) != (x <= 0.5)).astype("float32") + (~(x >= 1)).astype("float32"),
        None,
    ),
    "indexing": (lambda x: x[:, -1, ::-2] + x[..., 0, 1:4] + x[:, None, 1, :3].sum(axis=1), None),
    "reductions": (lambda x: x.mean(axis=(1, 2)) + x.max(axis=1).min(axis=-1) + x.sum(), None),
    "argmax": (lambda x: x.argmax(1), None),
    "reshapes": (
        lambda x: x.transpose(0, -1, 1).reshape(0, 2, -1),
        lambda x: x.transpose(0, 2, 1).reshape(3, 2, -1),
    ),
    "activations": (
        lambda x: nn.leaky_relu(x, 0.1) + nn.clip(x, 0, 1) + nn.silu(x) + nn.tanh(x) + nn.softmax(x),
        lambda x: np.where(x > 0, x, 0.1 * x) + x.clip(0, 1) + x / (1 + np.exp(-x)) + np.tanh(x) + softmax(x),
    ),
    "any operator": (lambda x: nn.op("CumSum", x, 1, reverse=1), lambda x: x[:, ::-1].cumsum(1)[:, ::-1]),
    "a newer operator": (
        lambda x: nn.op("Gelu", x.mean(axis=1)) - nn.gelu(x.mean(axis=1)),
        lambda x: np.zeros((3, 6), "f"),
    ),
    "several outputs": (lambda x: nn.op("TopK", x, [2], outputs=2)[1], lambda x: np.argsort(-x)[..., :2]),
    "a computed shape": (lambda x: nn.op("Reshape", x.flatten(), nn.op("Shape", x)), lambda x: x),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_functions_mean_what_they_do_in_numpy(name):
    symbolic, plain = FUNCTIONS[name]
    x, values = nn.input("x", SEQUENCES), sample(SEQUENCES)
    assert_close(checked(nn.model(x, symbolic(x)), {"x": values})[0], (plain or symbolic)(values), least=1e-6)


def test_attention_follows_its_formula_and_ignores_padding():
    query, memory = nn.input("query", ["batch", 6]), nn.input("memory", SEQUENCES)
    mask = nn.input("mask", ["batch", "time"], bool)
    model = nn.model([query, memory, mask], nn.Attention(2, name="a")(query, memory, mask=mask))
    feeds = {"query": normal(3, 6), "memory": sample(SEQUENCES, 2), "mask": normal(3, 5) > -0.4}
    weights = model.parameters()

    def heads(x, name):
        return (x @ weights[f"a.{name}.weight"].T).reshape(3, -1, 2, 3).transpose(0, 2, 1, 3)

    scores = heads(feeds["query"], "query") @ heads(feeds["memory"], "key").swapaxes(2, 3) / 3**0.5
    mixed = softmax(np.where(feeds["mask"][:, None, None], scores, -np.inf)) @ heads(feeds["memory"], "value")
    assert_close(checked(model, feeds)[0], mixed.reshape(3, 6) @ weights["a.output.weight"].T)


def test_a_layer_called_twice_shares_its_weights():
    a, b, dense = nn.input("a", ["batch", 4]), nn.input("b", ["batch", "time", 4]), nn.Dense(2)
    model = nn.model([a, b], {"first": dense(a), "second": dense(b)[:, 0], "again": a})
    assert list(model.parameters()) == ["dense.weight", "dense.bias"]
    first, second, _ = checked(model, {"a": normal(3, 4), "b": normal(3, 1, 4)})
    assert_close(first, second)


def test_initialisers_are_seeded_and_have_their_spread():
    x, given = nn.input("x", ["batch", 200]), normal(100, 200)
    spreads = {"glorot_uniform": 150**-0.5, "glorot_normal": 150**-0.5, "he_uniform": 0.1, "he_normal": 0.1}
    for init, spread in (spreads | {nn.Normal(0, 3): 3, nn.Uniform(-1, 1): 3**-0.5, 0.0: 0}).items():
        weight = nn.model(x, nn.Dense(100, init=init)(x)).parameters()["dense.weight"]
        assert np.sqrt(np.mean(weight**2)) == pytest.approx(spread, rel=0.02), init
    assert np.array_equal(nn.model(x, nn.Dense(100, init=given)(x)).parameters()["dense.weight"], given)
    first, again, other = (nn.model(x, nn.Dense(3)(x), seed).to_bytes() for seed in (1, 1, 2))
    assert first == again != other


def test_a_grafted_model_keeps_its_names_and_shares_its_weights():
    encoder = small_cnn(batch=1).model().cut(outputs=["features"])
    left, right = (nn.input(name, ["batch", 3, 12, 12]) for name in ("left", "right"))
    model = nn.model([left, right], nn.Dense(1, name="head")((encoder(left) - encoder(x=right)).named("gap")))
    assert list(model.parameters()) == ["conv.weight", "bn.scale", "bn.bias", "head.weight", "head.bias"]
    feeds = {"left": normal(4, 3, 12, 12), "right": normal(4, 3, 12, 12, seed=2)}
    checked(model, feeds)
    alone = encoder.with_input_shape({"x": ["batch", 3, 12, 12]})
    assert_close(
        tenon.Session(model).run(["gap"], feeds)[0],
        run(alone, feeds["left"])[0] - run(alone, feeds["right"])[0],
    )
    trainer = tenon.Trainer(model, "mse", freeze="backbone")
    trainer.step(feeds, np.ones(4, "f"))
    assert np.array_equal(initializers(trainer.model)["conv.weight"], initializers(encoder)["conv.weight"])


@pytest.mark.parametrize(
    "path",
    [
        "data/wild/cntk_mnist8.onnx",
        "data/wild/paddleocr_cls.onnx",
        "data/tiny/resnet8_float.onnx",
        "cases/local_function.onnx",
        "cases/weights_in_constant_nodes.onnx",
    ],
)
def test_old_and_odd_models_can_be_grafted_twice(path):
    old = tenon.load(shared(path))
    port = old.inputs[0]
    shape = [1, *(size if isinstance(size, int) else 64 for size in port.shape[1:])]
    shape[0] = port.shape[0] if isinstance(port.shape[0], int) else 1
    x, values = nn.input("picture", shape), normal(*shape)
    model = nn.model(x, old(x) + old(x * 2))
    assert len(model.parameters()) == len(old.parameters())
    assert_close(checked(model, {"picture": values})[0], run(old, values)[0] + run(old, values * 2)[0])


def floats(*shape, name="x"):
    return nn.input(name, shape)


def used_twice():
    dense = nn.Dense(2, name="shared")
    return dense(floats(None, 3)), dense(floats(None, 4))


def out_of_range():
    words = nn.input("words", ["batch", "time"], "int64")
    return run(nn.model(words, nn.Embedding(5, 2, name="vocabulary")(words)), np.array([[1, 7]]))


def same_name():
    x = floats(None, 3)
    return nn.model(x, nn.Dense(3, name="twin")(nn.Dense(3, name="twin")(x)))


STEP = floats(None, 3)
MISTAKES = [
    (
        lambda: nn.LSTM(4, name="cell")([STEP, STEP, STEP]),
        "`cell` (LSTM) takes one input, but got 3",
        "nn.concat",
    ),
    (lambda: nn.LSTM(4)(STEP, STEP, STEP), "LSTM takes one input, but got 3", "state=(h, c)"),
    (lambda: nn.LSTM(4, name="cell")(STEP, state=(STEP, STEP)), "`cell` (LSTM): its state 0", "[batch, 4]"),
    (lambda: nn.LSTM(3)(STEP, state=STEP), "it has 2 states", "concat"),
    (lambda: nn.Dense(2)(nn.GRU(3)(STEP)), "output with its state", "y, state ="),
    (lambda: nn.GRU(3)(floats(None, "time", 2), mask=floats(None, "steps")), "its mask is", "same names"),
    (out_of_range, "`vocabulary` (Gather): the index 7 is out of range", "below 5"),
    (lambda: nn.Embedding(5, 2)(STEP), "layer Embedding", "integers"),
    (lambda: nn.Dense(2)(floats(None, "time")), "must have a fixed size", "pool"),
    (lambda: nn.Conv(2, 3)(STEP), "layer Conv", "[batch, channels, height, width]"),
    (lambda: nn.Conv(2, 5, padding=0)(floats(None, 1, 3, 3)), "kernel covers 5", "[batch, 1, 3, 3]"),
    (lambda: nn.Conv(3, 1, groups=2)(floats(None, 4, 3)), "layer Conv", "2 groups"),
    (lambda: STEP + floats(None, 4), "layer Add", "float32 [batch, 3] and float32 [batch, 4]"),
    (lambda: nn.concat([floats("a", 2), floats("b", 2)]), "layer Concat", "need one name"),
    (used_twice, "`shared` (Dense)", "make another layer"),
    (same_name, "`twin` (Dense) has the name of another", "rename"),
    (
        lambda: nn.model([STEP, floats(2, name="idle")], -STEP),
        "no output needs the input `idle`",
        "leave it out",
    ),
    (lambda: nn.model([], nn.Dense(1, name="top")(STEP)), "`top` (Dense) needs the input `x`", "add it"),
    (lambda: nn.op("Rellu", STEP), "no such operator", "`Relu`"),
    (lambda: nn.Dense(0)(STEP), "layer Dense", "at least 1"),
    (lambda: nn.Dense(-1), "`size`", ""),
    (lambda: nn.Dense(1)(np.zeros(3)), "takes a symbol", "nn.input"),
    (lambda: small_cnn().model()(STEP), "its input `x` is", "reshape"),
]


@pytest.mark.parametrize(("mistake", "cause", "fix"), MISTAKES)
def test_a_mistake_names_its_layer_and_the_fix(mistake, cause, fix):
    with pytest.raises(tenon.Error) as caught:
        mistake()
    assert cause in str(caught.value)
    assert fix in str(caught.value)


def test_a_very_deep_chain_is_built_and_dropped():
    y = x = floats(None, 2)
    for _ in range(5000):
        y = y + 1
    assert run(nn.model(x, y), np.zeros((1, 2), "f"))[0].tolist() == [[5000, 5000]]
