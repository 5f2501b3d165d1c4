use tenon_model::{CLASSES_KEY, ClosingKind, Model, ValueType};
use tenon_tensor::DType;

use crate::build::{assert_valid_ir3, in_ir3, model, random, shared};
use crate::evaluate::{Array, evaluate, output};

/// Heads from three features to two classes, for a batch of two.
const HEADS: &[&str] = &[
    "weight w [2,3]; weight b [2]; y = Gemm x w b transB=1 alpha=0.5 beta=2.0",
    "weight w [3,2]; y = Gemm x w",
    "weight w [3,2]; y = MatMul x w",
    "weight w [3,2]; weight b [1,2]; m = MatMul x w; y = Add b m",
    "weight w [6]; ints s [2,3]; r = Reshape w s; t = Transpose r perm=[1,0]; y = MatMul x t",
    "weight w [3,2]; weight b [2]; m = MatMul x w; ints s [2,2]; r = Reshape m s; y = Add r b",
    "weight w [3,2]; other = MatMul x w; y = MatMul x w",
    "ints s [2,3,1,1]; f = Reshape x s; weight w [2,3,1,1]; c = Conv f w; weight b [2,1,1]; a = Add c b;
        ints n [-1]; ints k [2]; t = Concat n k axis=0; y = Reshape a t",
];

fn classifier(head: &str) -> Model {
    in_ir3(&model(&format!("in x [2,3]; {head}; out y [2,2]")))
}

#[test]
fn a_head_computes_the_weights_that_it_is_given() {
    let x = random("x", &[2, 3]);
    for (text, classes) in HEADS.iter().flat_map(|text| [(text, 2), (text, 5)]) {
        let old = classifier(text);
        let resized = if classes == 2 { old } else { old.replace_head(classes, 0).unwrap() };
        let (weight, bias) = (random("new", &[classes, 3]), random("bias", &[classes]));
        let new = resized.with_head_weights(&weight, &bias).unwrap();

        let (features, weight, bias) = (Array::from(&x), Array::from(&weight), Array::from(&bias));
        let score = |row, class| {
            (0..3).map(|k| features.at(&[row, k]) * weight.at(&[class, k])).sum::<f64>() + bias.values[class]
        };
        let values = (0..2 * classes).map(|at| score(at / classes, at % classes)).collect();
        let (expected, computed, head) =
            (Array { shape: vec![2, classes], values }, evaluate(&new, &x), new.head().unwrap());
        computed["y"].assert_close(&expected, 1e-6, text);
        assert_eq!(
            (&computed[&head.logits].values, &computed[&head.features].values),
            (&computed["y"].values, &features.values)
        );
        assert_eq!((head.classes, head.inputs, head.bias.is_some()), (classes, 3, true), "{text}");
        assert_eq!(new.outputs()[0].ty(), ValueType::fixed(DType::F32, &[2, classes]));
        assert_valid_ir3(&new);
    }
}

#[test]
fn a_new_head_is_small_seeded_and_has_no_class_names() {
    let old = classifier("weight w [3,2]; weight v [2]; g = Gemm x w; y = BatchNormalization g v v v v");
    let old = old.with_metadata([(CLASSES_KEY, "[]"), ("other", "kept")]);
    let new = old.replace_head(4, 7).unwrap();
    let scores = output(&new, &random("x", &[2, 3])).values;
    assert!(scores.len() == 8 && scores.iter().all(|score| score.abs() < 0.2 && *score != 0.0));
    assert_eq!(Vec::from_iter(new.metadata_entries()), [("other", "kept")]);
    assert!(new == old.replace_head(4, 7).unwrap() && new != old.replace_head(4, 8).unwrap());
    assert!(old.replace_head(0, 0).is_err() && old.replace_head(usize::MAX, 0).is_err());
}

#[test]
fn a_weight_that_the_head_shares_is_left_alone() {
    let new = classifier(HEADS[6]).replace_head(5, 0).unwrap();
    assert_eq!(new.weight("w").unwrap(), random("w", &[3, 2]));
}

#[test]
fn no_head_says_why() {
    let cases = [
        ("y = Relu x", "no Gemm, MatMul or Conv"),
        ("weight w [3,1,3,3]; y = Conv x w group=3", "is a grouped convolution"),
        ("weight w [3,2]; a = MatMul x w; y = Add a a", "joins several branches"),
        ("ints q [1]; w = DequantizeLinear q; y = Gemm x w", "is quantised"),
    ];
    for (text, expected) in cases {
        assert!(classifier(text).head().unwrap_err().message().contains(expected), "{text}");
    }
}

#[test]
fn real_classifiers_have_heads() {
    let cases = [
        ("tiny/resnet8_float", 10, 64),
        ("tiny/resnet8_tf2onnx", 10, 64),
        ("wild/cntk_mnist8", 10, 256),
        ("wild/paddleocr_cls", 2, 200),
    ];
    for (name, classes, inputs) in cases {
        let Some(path) = shared(&format!("data/{name}.onnx")) else { return };
        let model = Model::load(path).unwrap();
        let (old, new) = (model.head().unwrap(), model.replace_head(3, 0).unwrap().head().unwrap());
        assert_eq!(
            (old.classes, old.inputs, new.classes, new.weight),
            (classes, inputs, 3, old.weight),
            "{name}"
        );
    }
}

#[test]
fn the_closing_activation_is_seen_through_reshapes() {
    let cases = [
        ("s = Softmax x; c = Cast s to=10; y = Flatten c", Some(ClosingKind::Softmax)),
        ("s = Softmax x; y = Log s", Some(ClosingKind::LogSoftmax)),
        ("y = Sigmoid x", Some(ClosingKind::Sigmoid)),
        ("s = Sigmoid x; y = Mul s x", None),
        ("y = Identity x", None),
    ];
    for (text, kind) in cases {
        let found = classifier(text).closing_activation("y");
        assert_eq!(
            found.map(|closing| (closing.kind, closing.logits)),
            kind.map(|kind| (kind, "x".into())),
            "{text}"
        );
    }
}
