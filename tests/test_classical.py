"""The operators of `ai.onnx.ml`, and those on text."""

import functools
from itertools import product

import numpy as np
import pytest
from onnx import TensorProto

import tenon
from one_node import Row, map_input, one_of_each, tensor
from support import Graph, normal, run, run_onnxruntime

rng = np.random.default_rng(0)
X = normal(40, 3)
HOLED = np.where(normal(40, 3, seed=2) > 1, np.nan, X.round()).astype("f")
TRANSFORMS = ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO"]
MODES = ["BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ"]
WORDS = np.array([["cat", "dog", "émeu"], ["", "Dog", "cat"]], object)


def floats(count, low=-1.0, high=1.0):
    return rng.uniform(low, high, count).tolist()


def forest(kind, targets, low=-1.0):
    """Two trees of three forks, whose leaves have a weight for each of `targets`."""
    leaves = list(product(range(2), range(3, 7), targets))
    return {
        "nodes_treeids": [0] * 7 + [1] * 7,
        "nodes_nodeids": list(range(7)) * 2,
        "nodes_modes": [*MODES[:3], *["LEAF"] * 4, *MODES[3:], *["LEAF"] * 4],
        "nodes_featureids": rng.integers(0, 3, 14).tolist(),
        "nodes_values": [0.0, -1.0, 1.0, 0.0, 0.0, 0.0, 0.0] * 2,
        "nodes_missing_value_tracks_true": rng.integers(0, 2, 14).tolist(),
        "nodes_truenodeids": [1, 3, 5, 0, 0, 0, 0] * 2,
        "nodes_falsenodeids": [2, 4, 6, 0, 0, 0, 0] * 2,
        **{
            f"{kind}_{name}": [leaf[at] for leaf in leaves]
            for at, name in enumerate(["treeids", "nodeids", "ids"])
        },
        f"{kind}_weights": floats(len(leaves), low, 0.5),
    }


def trees():
    for aggregate, targets in product(["SUM", "AVERAGE", "MIN", "MAX"], [1, 2]):
        how = {"aggregate_function": aggregate, "n_targets": targets, "base_values": floats(targets)}
        yield Row("ml.TreeEnsembleRegressor", HOLED, **how, **forest("target", range(targets)))
    for transform, targets in product([*TRANSFORMS, "PROBIT"], [1, 2]):
        yield Row(
            "ml.TreeEnsembleRegressor@3",
            HOLED,
            post_transform=transform,
            n_targets=targets,
            **forest("target", range(targets), 0.1),
        )
    classify = functools.partial(Row, "ml.TreeEnsembleClassifier", HOLED, outputs=2)
    for transform in TRANSFORMS:
        yield classify(
            post_transform=transform,
            classlabels_strings=["a", "b", "c"],
            base_values=floats(3),
            **forest("class", range(3)),
        )
    binary = product(["NONE", "LOGISTIC"], [-1.0, 0.0], [(0, None), (0, [0.1]), (1, None)])
    for transform, low, (lone, base) in binary:
        yield classify(
            post_transform=transform,
            classlabels_int64s=[3, 8],
            base_values=base,
            **forest("class", [lone], low),
        )
    for aggregate in range(4):
        nodes = {
            "featureids": [0, 1, 2],
            "truenodeids": [1, 0, 2],
            "trueleafs": [0, 1, 1],
            "falsenodeids": [2, 1, 3],
            "falseleafs": [0, 1, 1],
        }
        nodes |= {
            "modes": tensor([0, 6, 3], np.uint8),
            "splits": tensor([0, 0, 0.5]),
            "missing_value_tracks_true": [1, 0, 1],
        }
        yield Row(
            "ml.TreeEnsemble@5",
            HOLED,
            aggregate_function=aggregate,
            n_targets=2,
            tree_roots=[0],
            leaf_targetids=[0, 1, 1, 0],
            leaf_weights=tensor(floats(4)),
            membership_values=tensor([-1, 1, np.nan]),
            **{f"nodes_{name}": value for name, value in nodes.items()},
        )


def linear_models():
    for transform, (rows, classes) in product(TRANSFORMS, [(1, 2), (2, 2), (3, 3)]):
        model = {"post_transform": transform, "coefficients": floats(3 * rows), "intercepts": floats(rows)}
        yield Row("ml.LinearClassifier", X, outputs=2, classlabels_ints=[5, 7, 9][:classes], **model)
        yield Row("ml.LinearRegressor", X, targets=rows, **model)
    for kernel in ["LINEAR", "POLY", "RBF", "SIGMOID"]:
        machine = {"kernel_type": kernel, "kernel_params": [0.3, 0.5, 2.0], "support_vectors": floats(24)}
        for one_class in [0, 1]:
            yield Row(
                "ml.SVMRegressor",
                X,
                one_class=one_class,
                n_supports=8,
                coefficients=floats(8),
                rho=[0.1],
                **machine,
            )
        for counts, calibrated in product([[3, 5], [2, 1, 3, 2]], [False, True]):
            classes = len(counts)
            pairs = classes * (classes - 1) // 2
            model = {
                "vectors_per_class": counts,
                "coefficients": floats(8 * (classes - 1)),
                "rho": floats(pairs),
            }
            model |= {"prob_a": floats(pairs), "prob_b": floats(pairs)} if calibrated else {}
            yield Row(
                "ml.SVMClassifier",
                X,
                outputs=2,
                classlabels_strings=list("abcd")[:classes],
                **machine,
                **model,
            )
    unused = {"kernel_params": [0.0] * 3, "rho": [0.2]}
    yield Row("ml.SVMClassifier", X, outputs=2, classlabels_ints=[1, 2, 3], coefficients=floats(9), **unused)
    yield Row("ml.SVMRegressor", X, coefficients=floats(3), n_supports=0, **unused)


def features():
    whole = (2 * X).astype(np.int64)
    yield from (
        Row("ml.Normalizer", x, norm=norm) for x, norm in product([X, whole, X[0]], ["MAX", "L1", "L2"])
    )
    yield from (
        Row("ml.Scaler", x, offset=floats(n), scale=floats(n)) for x, n in product([X, whole], [1, 3])
    )
    yield from (Row("ml.ArrayFeatureExtractor", x, [2, 0]) for x in [X, X[0], WORDS])
    yield Row("ml.Binarizer", X, threshold=0.3)
    yield Row("ml.Imputer", HOLED, imputed_value_floats=floats(3), replaced_value_float=np.nan)
    yield Row("ml.Imputer", whole, imputed_value_int64s=[9], replaced_value_int64=1)
    yield Row("ml.FeatureVectorizer", X, X + 1, inputdimensions=[2, 5])
    yield from (Row("ml.OneHotEncoder", x, cats_int64s=[2, 0, -1]) for x in [whole, 2 * X])
    yield Row("ml.OneHotEncoder", WORDS, cats_strings=["dog", "cat"], zeros=1)
    for x in [WORDS, whole]:
        yield Row(
            "ml.CategoryMapper", x, cats_strings=["cat", "émeu"], cats_int64s=[2, 0], default_string="?"
        )
        yield Row("ml.LabelEncoder@1", x, classes_strings=["dog", "cat"], default_int64=5, default_string="?")
    yield Row(
        "ml.LabelEncoder@4", HOLED, keys_floats=[1.0, np.nan, 0.0], values_strings=["one", "none", "zero"]
    )
    yield Row("ml.LabelEncoder@2", whole, keys_int64s=[1, -1], values_floats=[0.5, 2.0], default_float=3.0)


def text():
    lines = np.array(["the cat  sat, on é9 mat", "", " a-b the cat ", "١٢ 12"], object)
    for pattern in [r"\d+ \d+", r".*\bcat\b.*", r"[\w\s-]*", r"a|.*t"]:
        yield Row("RegexFullMatch", lines, pattern=pattern)
    yield Row("StringConcat", WORDS, WORDS[:, :1])
    for delimiter, most in product([None, "t"], [None, 1]):
        yield Row("StringSplit", lines, outputs=2, delimiter=delimiter, maxsplit=most, oracle="reference")
    for case, sensitive in product(["NONE", "UPPER"], [0, 1]):
        yield Row(
            "StringNormalizer",
            WORDS[1:],
            case_change_action=case,
            is_case_sensitive=sensitive,
            stopwords=["dog"],
            locale="C",
        )
    ways = [{"tokenexp": r"[a-z\d]+"}, {"separators": [" ", ",", "-"]}, {"separators": [""], "mincharnum": 1}]
    for way, mark in product(ways, [0, 1]):
        yield Row("ms.Tokenizer", lines, mark=mark, pad_value="#", **({"mincharnum": 2} | way))
    for mode, skips, shortest in product(["TF", "IDF", "TFIDF"], [0, 2], [1, 2]):
        how = {"mode": mode, "max_skip_count": skips, "min_gram_length": shortest, "max_gram_length": 3}
        pool = {"ngram_counts": [0, 2, 6], "ngram_indexes": [4, 0, 1, 3, 2], "weights": floats(5)}
        items, x = [0, 2, 0, 1, 2, 2, 1, 0, 2], rng.integers(0, 4, (3, 60))
        yield Row("TfIdfVectorizer", x, pool_int64s=items, **how, **pool)
        yield Row("TfIdfVectorizer", x[0].astype(str), pool_strings=list(map(str, items)), **how, **pool)


ROWS = [*trees(), *linear_models(), *features(), *text()]


@pytest.mark.parametrize("row", ROWS, ids=str)
def test_result(row):
    row.check()


@pytest.mark.parametrize("row", one_of_each(ROWS), ids=str)
def test_a_damaged_node_never_crashes(row):
    row.check_damaged()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"nodes_truenodeids": [1, 0, 5, 0, 0, 0, 0] * 2}, "cycle"),
        ({"nodes_falsenodeids": [2, 4, 9, 0, 0, 0, 0] * 2}, "tree 0 has no node 9"),
        ({"nodes_nodeids": [0] * 14}, "same id"),
        ({"nodes_featureids": [3] * 14}, "3 features, but its trees need 4"),
        ({"target_ids": [1] * 8}, "target beyond"),
        ({"nodes_values": [0.0]}, "differ in length"),
    ],
)
def test_a_malformed_tree_is_an_error(change, message):
    with pytest.raises(tenon.Error, match=message):
        Row("ml.TreeEnsembleRegressor", X, n_targets=1, **(forest("target", [0]) | change)).run()


def test_an_unknown_category_can_be_an_error():
    with pytest.raises(tenon.Error, match="émeu"):
        Row("ml.OneHotEncoder", WORDS, cats_strings=["cat", "dog"], zeros=0).run()


@pytest.mark.parametrize(
    ("op", "feed", "attributes"),
    [
        ("DictVectorizer", {"b": 1.5, "z": 2.0, "a": -1.0}, {"string_vocabulary": ["a", "c", "b"]}),
        ("DictVectorizer", {4: 1.5, 1: 2.0}, {"int64_vocabulary": [1, 2, 4]}),
        ("CastMap", {4: 1.5, 1: 2.0}, {"cast_to": "TO_INT64"}),
        ("CastMap", {4: 1.5, 1: 2.0}, {"cast_to": "TO_STRING", "map_form": "SPARSE", "max_map": 6}),
    ],
)
def test_a_map_as_input(op, feed, attributes):
    g = Graph()
    g.inputs.append(
        map_input("x", TensorProto.STRING if "a" in feed else TensorProto.INT64, TensorProto.FLOAT)
    )
    g(
        op,
        "x",
        domain="ai.onnx.ml",
        **({"map_form": "DENSE", "max_map": 1} if op == "CastMap" else {}) | attributes,
    )
    expected = run_onnxruntime(g.proto().SerializeToString(), {"x": feed})[0]
    assert run(g.model(), {"x": feed})[0].tolist() == expected.tolist()


@pytest.mark.parametrize(
    "labels", [{"classlabels_strings": ["a", "b", "c"]}, {"classlabels_int64s": [4, 2, 9]}]
)
def test_maps_as_output(labels):
    row = Row("ml.ZipMap", X, **labels)
    assert row.run() == row.expected()
