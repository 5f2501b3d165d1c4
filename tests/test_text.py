"""Fine-tuning text encoders, against Python's `tokenizers` and ONNX Runtime."""

import numpy as np
import onnx
import pytest
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors, trainers

import tenon
from support import Graph, assert_close, dense, missing, run, run_onnxruntime, tenon_json, write_csv

TOPICS = {"food": ["soup", "bread", "rice"], "pets": ["cat", "dog", "fish"], "sky": ["sun", "moon", "star"]}
FILLERS = ["the", "a", "is", "very", "old", "new", "and", "here", ",", '"', ";", "="]
WORDS = ["[UNK]", "[PAD]", "[CLS]", "[SEP]", *FILLERS, *(word for own in TOPICS.values() for word in own)]
WIDTH, POSITIONS = 16, 20
SENTENCES = ["The soup is here", 'a very "old" dog = a new cat, and a very old fish', "moon"]


def word_pieces():
    tokenizer = Tokenizer(models.WordPiece({word: at for at, word in enumerate(WORDS)}, unk_token="[UNK]"))
    tokenizer.normalizer = normalizers.BertNormalizer()
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    return tokenizer


def byte_pairs():
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    trainer = trainers.BpeTrainer(vocab_size=50, special_tokens=["<s>", "<pad>", "</s>"], show_progress=False)
    tokenizer.train_from_iterator(SENTENCES, trainer)
    tokenizer.post_processor = processors.RobertaProcessing(("</s>", 2), ("<s>", 0))
    return tokenizer


def encoder(ending="states", length="length", dtype=np.int64, has_mask=True, words=None, opset=14):
    """Embeddings and one layer of attention. It has no position for a token after the twentieth."""
    g, shape = Graph(opset), ["batch", length]
    ids = g.input("input_ids", shape, dtype)
    x = g("Gather", g.weight(words or len(WORDS), WIDTH, name="words", scale=1), ids)
    places = g("Range", 0, g("Gather", g("Shape", ids), 1), 1)
    x = g("Add", x, g("Gather", g.weight(POSITIONS, WIDTH, name="places", scale=0.05), places))
    query, key, value = (g("MatMul", x, g.weight(WIDTH, WIDTH, scale=scale)) for scale in (0.05, 0.05, 0.3))
    scores = g("MatMul", query, g("Transpose", key, perm=[0, 2, 1]))
    if has_mask:
        mask = g("Cast", g.input("attention_mask", shape, dtype), to=onnx.TensorProto.FLOAT)
        hidden = g("Sub", 1.0, g("Reshape", mask, [0, 1, -1]))
        scores = g("Add", scores, g("Mul", hidden, np.finfo(np.float32).min))
    x = g("Add", x, g("MatMul", g("Softmax", scores, axis=-1), value), out="last_hidden_state")
    if ending in ("classifier", "embedding"):
        x = g("Tanh", g("Gemm", g("Gather", x, 0, axis=1), g.weight(WIDTH, WIDTH, scale=0.1)))
    if ending in ("classifier", "tokens"):
        g("Add", g("MatMul", x, g.weight(WIDTH, 5)), g.weight(5), out="logits")
    return g.model()


def rows(count, seed=0):
    rng = np.random.default_rng(seed)
    for topic in list(TOPICS) * (count // len(TOPICS)):
        words = [*rng.choice(TOPICS[topic], 3), *rng.choice(FILLERS, rng.integers(8))]
        yield " ".join(rng.permutation(words)), topic


def outside(model, texts):
    """The scores of a program that has only the file, `tokenizers` and ONNX Runtime."""
    encodings = Tokenizer.from_str(model.metadata["tenon.text.tokenizer"]).encode_batch(texts)
    fields = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
    feeds = {
        port.name: np.array([getattr(one, fields[port.name]) for one in encodings], port.dtype)
        for port in model.inputs
    }
    return run_onnxruntime(model.to_bytes(), feeds)[0]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Laid out as a repository on the hub is, with tables beside it."""
    folder = tmp_path_factory.mktemp("text")
    (folder / "onnx").mkdir()
    encoder().save(folder / "onnx/model.onnx")
    word_pieces().save(str(folder / "tokenizer.json"))
    write_csv(folder / "train.csv", ["text", "label"], rows(150))
    write_csv(folder / "test.csv", ["Label", "Text"], [row[::-1] for row in rows(60, seed=1)])
    return folder


@pytest.fixture(scope="module")
def tuned(folder):
    path = folder / "tuned.onnx"
    report = tenon_json("train", folder / "onnx/model.onnx", "--data", folder / "train.csv", "--out", path)
    assert report["plan"]["head"] == "added" and report["plan"]["augment"] == "none"
    assert report["loss_after"] < report["loss_before"] / 3
    return path


def test_the_result_needs_only_its_own_file(tuned, folder):
    model = tenon.load(tuned)
    assert [(port.name, port.shape) for port in model.outputs] == [("logits", ["batch", 3])]
    assert str(folder).encode() not in tuned.read_bytes()
    onnx.checker.check_model(str(tuned), full_check=True)
    texts, labels = zip(*rows(60, seed=1), strict=True)
    top1 = np.mean(np.array(model.classes)[outside(model, list(texts)).argmax(1)] == labels)
    assert (
        tenon_json("eval", tuned, "--data", folder / "test.csv")["top1"] == pytest.approx(top1) and top1 > 0.9
    )
    assert_close(run(model, model.tokenize(SENTENCES))[0], outside(model, SENTENCES))


def test_run_takes_sentences_and_files_of_them(tuned, tmp_path):
    logits = outside(tenon.load(tuned), SENTENCES)
    chances = np.exp(logits).max(1) / np.exp(logits).sum(1)
    (tmp_path / "lines.txt").write_text("\r\n\r\n".join(SENTENCES))
    write_csv(tmp_path / "table.csv", ["text"], [[text] for text in SENTENCES])
    for inputs in (SENTENCES, [tmp_path / "lines.txt"], [tmp_path / "table.csv"]):
        results = tenon_json("run", tuned, *inputs)["texts"]
        assert [each["text"] for each in results] == SENTENCES
        assert [each["top"][0]["class"] for each in results] == list(TOPICS)
        np.testing.assert_allclose([each["top"][0]["probability"] for each in results], chances, atol=1e-4)
    tenon_json("run", tuned, "=1+1 cat", "--out", tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text().startswith("text,class,")
    assert (tmp_path / "out.csv").read_text().splitlines()[1].startswith("'=1+1 cat,")
    assert "takes texts" in tenon_json("run", tuned, tmp_path, status=1)
    assert tenon_json("run", tuned, "see a.npy")["texts"][0]["text"] == "see a.npy"
    assert "absent.txt" in tenon_json("run", tuned, "absent.txt", status=1)
    assert "empty" in tenon_json("run", tuned, " ", status=1)


def test_it_is_quantised_with_labels_or_without(tuned, folder, tmp_path):
    unlabelled = write_csv(tmp_path / "texts.csv", ["text"], [row[:1] for row in rows(60)])
    texts = [text for text, _ in rows(60, seed=1)]
    for data in (folder / "train.csv", unlabelled):
        tenon_json("quantize", tuned, "--data", data, "--out", tmp_path / "int8.onnx")
        small = tenon.load(tmp_path / "int8.onnx")
        assert b"DequantizeLinear" in small.to_bytes()
        assert np.mean(outside(small, texts).argmax(1) == outside(tenon.load(tuned), texts).argmax(1)) > 0.95


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ({"ending": "classifier"}, {}),
        ({"ending": "embedding"}, {}),
        ({"ending": "tokens", "opset": 11}, {}),
        ({"length": 16, "dtype": np.int32}, {}),
        ({"has_mask": False}, {}),
        ({}, {"freeze": "backbone"}),
        ({}, {"freeze": ["words", "places"]}),
    ],
)
def test_each_kind_of_encoder_learns(kind, options, folder):
    model = encoder(**kind).with_tokenizer(folder)
    tuned = tenon.finetune(model, folder / "train.csv", epochs=2, lr=0.01, **options)
    assert tenon.evaluate(tuned, folder / "test.csv")["top1"] > 0.85
    together = outside(tuned, SENTENCES)
    assert_close(np.concatenate([run(tuned, tuned.tokenize([text]))[0] for text in SENTENCES]), together)


def test_two_classes_tags_and_numbers_get_a_head_too(folder, tmp_path):
    model = tenon.load(folder / "onnx/model.onnx")
    tables = {
        "top1": (["text", "label"], [(text, topic == "sky") for text, topic in rows(150)], 2),
        "auroc": (["text", "tags"], [(text, f"{topic}|{topic == 'sky'}") for text, topic in rows(150)], 5),
        "mae": (["text", "score"], [(text, list(TOPICS).index(topic) + 0.5) for text, topic in rows(150)], 1),
    }
    for metric, (header, body, outputs) in tables.items():
        table = write_csv(tmp_path / "table.csv", header, body)
        tuned = tenon.finetune(model, table, epochs=1)
        score = tenon.evaluate(tuned, table)[metric]
        assert score < 0.3 if metric == "mae" else score > 0.9
        assert outside(tuned, SENTENCES).shape == (3, outputs)


@pytest.mark.parametrize("make", [word_pieces, byte_pairs])
def test_tokens_are_the_library_s_own_and_cut_to_the_model_s_positions(make, tmp_path):
    tokenizer = make()
    tokenizer.save(str(tmp_path / "own.json"))
    model = encoder(words=tokenizer.get_vocab_size()).with_tokenizer(tmp_path / "own.json")
    tokenizer.enable_truncation(POSITIONS)
    tokenizer.enable_padding(pad_id=1, length=POSITIONS)
    texts = [*SENTENCES, "Crème brûlée 🐈", "cat " * 500]
    feeds = model.tokenize(texts)
    assert feeds["input_ids"].tolist() == [one.ids for one in tokenizer.encode_batch(texts)]
    assert feeds["attention_mask"].tolist() == [one.attention_mask for one in tokenizer.encode_batch(texts)]
    assert model.tokenize("a")["input_ids"].shape == (1, 8)
    assert model.with_tokenizer(max_tokens=6).tokenize(texts)["input_ids"].shape == (5, 6)


def test_batches_have_few_lengths_and_every_text_once(folder):
    model, data = tenon.load(folder / "onnx/model.onnx"), tenon.data.Dataset(folder / "train.csv")
    in_order = list(data.batches(model, 8))
    assert np.concatenate([labels for _, labels in in_order]).tolist() == data.labels
    shuffled = list(data.batches(model, 8, shuffle=True))
    assert {feeds["input_ids"].shape[1] for feeds, _ in shuffled} == {8, 16}

    def samples(batches):
        pairs = (pair for feeds, labels in batches for pair in zip(feeds["input_ids"], labels, strict=True))
        return sorted((ids[ids != 1].tolist(), label) for ids, label in pairs)

    assert samples(shuffled) == samples(in_order)


def test_a_tokenizer_or_a_model_that_cant_serve_is_named(folder, tmp_path):
    (tmp_path / "broken.json").write_text('{"model": 3}')
    for work, message in [
        (lambda: tenon.finetune(encoder(), folder / "train.csv"), "stores no tokenizer(.|\n)*--tokenizer"),
        (lambda: encoder().with_tokenizer(tmp_path / "broken.json"), "broken.json: it is no tokenizer"),
        (lambda: encoder().with_tokenizer(tmp_path), "tokenizer.json"),
        (lambda: encoder(words=9).with_tokenizer(folder), "embeddings for 9"),
        (lambda: encoder().with_tokenizer(folder, max_tokens=64), "at most 20 tokens"),
        (lambda: encoder().with_tokenizer(folder, max_tokens=2), "no room for a text"),
        (lambda: encoder(length=16).with_tokenizer(folder, max_tokens=8), "exactly 16 tokens"),
        (lambda: tenon.finetune(dense().model(), folder / "train.csv"), "which a text can't fill"),
        (lambda: tenon.evaluate(encoder().with_tokenizer(folder), folder / "test.csv"), "tenon train"),
    ]:
        with pytest.raises(tenon.Error, match=message):
            work()


def test_a_second_column_of_texts_is_reported(tmp_path, caplog):
    tenon.data.Dataset(write_csv(tmp_path / "pairs.csv", ["question", "sentence", "label"], ["abc", "def"]))
    assert "not used: `question` (a sample is one text, from `sentence`)" in caplog.text


PLAIN = 'text,label\n"a cat, ""old""",pets\n"soup\nand bread",food\nsun; moon.png,sky\n'


@pytest.mark.parametrize(
    "contents",
    [
        ("\ufeff" + PLAIN.replace("\n", "\r\n")).encode(),
        PLAIN.encode("utf-16"),
        ("Review, May\n\n" + PLAIN.replace("text,label", " TEXT , Label") + ",\n\n").encode(),
        b'id;label;sentence\n1;pets;a cat, "old"\n2;food;"soup\nand bread"\n3;sky;"sun; moon.png"\n',
        b'text\tlabel\na cat, "old"\tpets\nsoup and bread\tfood\nsun; moon.png\tsky\n',
    ],
)
def test_tables_read_the_same_however_they_are_saved(contents, folder, tmp_path):
    model = tenon.load(folder / "onnx/model.onnx")
    (tmp_path / "table.csv").write_bytes(contents)
    data = tenon.data.Dataset(tmp_path / "table.csv")
    [(feeds, labels)] = data.batches(model)
    assert [data.classes[label] for label in labels] == ["pets", "food", "sky"]
    expected = model.tokenize(['a cat, "old"', "soup and bread", "sun; moon.png"])
    assert feeds["input_ids"].tolist() == expected["input_ids"].tolist()


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        ("text,label\na cat,pets\n ,food\n", "line 3: the text is empty"),
        ("text,label\na cat,pets\nsoup,\n", "line 3: .* has no label"),
        ("text,label\nsoup, bread,food\n", "line 2: it has more cells than the header"),
        ('text,label\n"a cat,pets\nsun,sky\n"soup, bread",food\n', "line 2: .* not closed"),
        ('label,text\nsky,sun\npets,"a cat\nfood,soup\n', "line 3: .* not closed"),
        ("text,label\n", "no texts"),
        ("text\na cat\n", "no labels"),
        ("a cat,pets\nsoup,food\n", "`text`"),
    ],
)
def test_a_bad_table_is_named_with_its_line(contents, message, tmp_path):
    (tmp_path / "bad.csv").write_text(contents)
    with pytest.raises(tenon.Error, match=f"(?s)bad.csv: .*{message}"):
        tenon.data.Dataset(tmp_path / "bad.csv")


@pytest.mark.long
def test_minilm_from_the_hub_learns_from_a_few_sentences(tmp_path):
    try:
        model = tenon.load("hf:Xenova/all-MiniLM-L6-v2/onnx/model.onnx")
    except tenon.Error as error:
        missing(f"MiniLM from the hub ({error})")
    tuned = tenon.finetune(model, write_csv(tmp_path / "train.csv", ["text", "label"], rows(48)))
    unseen = ["Pasta with cheese for dinner", "My puppy and her kitten", "A comet crossed the night"]
    scores = outside(tuned, unseen)
    assert [tuned.classes[index] for index in scores.argmax(1)] == list(TOPICS)
    assert_close(run(tuned, tuned.tokenize(unseen))[0], scores)
