"""Masks, explicit states, one-step models and searches."""

import itertools

import numpy as np
import pytest

import tenon
from support import assert_close, normal, run, run_onnxruntime
from tenon import nn
from test_nn import checked

WORDS, START, END = 5, 1, 2


def states(count, units=4):
    return [nn.input(f"s{index}", ["batch", units]) for index in range(count)]


@pytest.mark.parametrize(("kind", "each"), [(nn.RNN, 1), (nn.GRU, 1), (nn.LSTM, 2)])
@pytest.mark.parametrize(("layers", "bidirectional"), [(1, False), (2, True)])
def test_a_masked_step_is_as_if_it_were_not_there(kind, each, layers, bidirectional):
    x, mask = nn.input("x", ["batch", "time", 3]), nn.input("mask", ["batch", "time"], bool)
    layer, first = (
        kind(4, layers=layers, bidirectional=bidirectional),
        states(each * layers * (1 + bidirectional)),
    )
    (y, last), (plain_y, plain_last) = layer(x, state=first, mask=mask), layer(x, state=first)
    masked, plain = nn.model([x, mask, *first], [y, *last]), nn.model([x, *first], [plain_y, *plain_last])
    kept = np.array([[1, 1, 1, 0, 0], [0, 1, 0, 0, 1], [1, 1, 1, 1, 1], [0, 0, 0, 0, 0]], bool)
    starts = {f"s{index}": normal(4, 4, seed=index) for index in range(len(first))}
    feeds = {"x": normal(4, 5, 3), "mask": kept, **starts}
    found, *found_last = checked(masked, feeds)

    for row, steps in enumerate(kept[:3]):
        own = {name: start[row : row + 1] for name, start in starts.items()}
        expected, *expected_last = run(plain, {"x": feeds["x"][row : row + 1, steps], **own})
        assert_close(found[row, steps], expected[0])
        for state, wanted in zip(found_last, expected_last, strict=True):
            assert_close(state[row], wanted[0])
    # A skipped step repeats the output before it, and a sample with no steps keeps its state.
    assert np.array_equal(found[1, 2:4, :4], found[1, [1, 1], :4])
    assert all(
        np.array_equal(state[3], start[3]) for state, start in zip(found_last, starts.values(), strict=True)
    )
    gradient = tenon.gradients(masked, feeds, {"output_0": np.ones_like(found)}, ["x"])["x"]
    assert np.array_equal(np.abs(gradient).sum(-1) > 0, kept)


def test_stepping_an_lstm_by_hand_gives_the_outputs_and_gradients_of_the_sequence():
    lstm, (h, c) = nn.LSTM(4, name="lstm"), states(2)
    sequence, step = nn.input("x", ["batch", "time", 3]), nn.input("x", ["batch", 3])
    y, (next_h, next_c) = lstm(step, state=(h, c))
    stepper = tenon.Trainer(
        nn.model([step, h, c], {"y": y, "h": next_h, "c": next_c}), optimizer=tenon.optim.SGD(1)
    )
    whole = tenon.Trainer(nn.model(sequence, {"y": lstm(sequence)[0]}), optimizer=tenon.optim.SGD(1))
    x, dy, zeros = normal(2, 6, 3), normal(2, 6, 4, seed=2), np.zeros((2, 4), "f")
    (expected,) = whole.forward(x)
    expected_dx = whole.backward(output_grads={"y": dy}, wrt=["x"])["x"]

    history, state = [], (zeros, zeros)
    for time in range(6):
        history.append({"x": x[:, time], "s0": state[0], "s1": state[1]})
        output, *state = stepper.forward(history[-1])
        assert_close(output, expected[:, time], 1e-5)
    later = {"s0": zeros, "s1": zeros}
    for time in reversed(range(6)):
        stepper.forward(history[time])
        seeds = {"y": dy[:, time], "h": later["s0"], "c": later["s1"]}
        later = stepper.backward(output_grads=seeds, wrt=["x", "s0", "s1"])
        assert_close(later["x"], expected_dx[:, time], 1e-5)

    before = whole.model.parameters()
    for trainer in (whole, stepper):
        trainer.update()
    for name, weight in whole.model.parameters().items():
        assert_close(stepper.model.parameters()[name] - before[name], weight - before[name], 1e-5, what=name)
        assert np.any(weight != before[name])


def conditioned(source, tokens, embedded):
    steps = nn.concat([embedded, nn.Dense(3)(source).mean(axis=1).repeat_for(tokens)])
    return nn.LSTM(6, layers=2)(steps, mask=tokens != 0)[0]


def translating(source, tokens, embedded):
    memory, state = nn.GRU(6)(source)
    outputs, _ = nn.GRU(6)(embedded, state=state, mask=tokens != 0)
    return outputs + nn.Attention(2)(outputs, memory)


def attending(source, tokens, embedded):
    return nn.Attention(2, causal=True)(nn.RNN(6)(embedded)[0]) + nn.Attention(2, width=6)(embedded, source)


def build(body, closing=lambda scores: scores):
    source, tokens = (
        nn.input("source", ["batch", "length", 4]),
        nn.input("tokens", ["batch", "time"], "int64"),
    )
    hidden = body(source, tokens, nn.Embedding(WORDS, 4)(tokens))
    return nn.model([source, tokens], closing(nn.Dense(WORDS, init=nn.Normal(0, 2))(hidden)), seed=3)


def log_probability(session, source, words):
    (scores,) = session.run(None, {"source": source[None], "tokens": np.array([[START, *words[:-1]]])})
    logs = scores[0] - np.log(np.exp(scores[0]).sum(-1, keepdims=True))
    return logs[np.arange(len(words)), words].sum()


@pytest.mark.parametrize("body", [conditioned, translating, attending])
def test_searches_find_what_the_whole_model_scores_best(body):
    model, sources = build(body), 2 * normal(4, 3, 4)
    session, decoder = tenon.Session(model), nn.Decoder(model, "tokens")
    greedy = decoder.generate(sources, start=START, end=END, max_length=6)
    widest = decoder.generate({"source": sources}, start=START, end=END, max_length=3, beams=WORDS**3)
    others = [word for word in range(WORDS) if word != END]
    ended = [[*words, END] for count in range(3) for words in itertools.product(others, repeat=count)]
    for source, found, best in zip(sources, greedy, widest, strict=True):
        words = []
        while len(words) < 6 and END not in words:
            words.append(max(range(WORDS), key=lambda word: log_probability(session, source, [*words, word])))
        assert found == [word for word in words if word != END]
        candidates = ended + [list(words) for words in itertools.product(others, repeat=3)]
        expected = max(candidates, key=lambda words: log_probability(session, source, words))
        assert best == [word for word in expected if word != END]
    closed = nn.Decoder(build(body, nn.softmax), "tokens")
    assert closed.generate(sources, start=START, end=END, max_length=3, beams=WORDS**3) == widest


@pytest.mark.parametrize("body", [conditioned, translating])
def test_the_one_step_model_gives_the_scores_of_the_sequence_in_another_runtime(body):
    model, feeds = build(body), {"source": normal(2, 3, 4), "tokens": np.array([[1, 3, 0, 4], [1, 0, 0, 2]])}
    (expected,), decoder = run(model, feeds), nn.Decoder(model, "tokens")
    encoder, step = decoder.encoder, decoder.step
    assert [port.name for port in encoder.inputs] == ["source"]
    values = {port.name: np.zeros((1, 2, 6), "f") for port in step.inputs if port.name.startswith("state_")}
    values |= zip(
        (port.name for port in encoder.outputs), checked(encoder, {"source": feeds["source"]}), strict=True
    )
    for time in range(4):
        scores, *following = run_onnxruntime(step.to_bytes(), values | {"tokens": feeds["tokens"][:, [time]]})
        assert_close(scores[:, 0], expected[:, time])
        values |= {f"state_{index}": state for index, state in enumerate(following)}


def test_a_model_of_tokens_alone_needs_no_feeds():
    tokens = nn.input("tokens", ["batch", "time"], "int32")
    decoder = nn.Decoder(
        nn.model(tokens, nn.Dense(WORDS)(nn.LSTM(4)(nn.Embedding(WORDS, 3)(tokens))[0])), "tokens"
    )
    assert decoder.encoder is None
    assert [len(words) for words in decoder.generate(start=START, max_length=7, beams=2)] == [7]


def test_mistakes_in_decoding_are_explained():
    with pytest.raises(tenon.Error, match="did you mean `tokens`"):
        nn.Decoder(build(conditioned), "token")
    with pytest.raises(tenon.Error, match="all tokens so far"):
        _ = nn.Decoder(build(attending), "tokens").step
    with pytest.raises(tenon.Error, match="`source` was not fed"):
        nn.Decoder(build(conditioned), "tokens").generate(start=START)
    assert nn.shift_right([[5, 6, 7], [8, 9, 0]], START).tolist() == [[1, 5, 6], [1, 8, 9]]
