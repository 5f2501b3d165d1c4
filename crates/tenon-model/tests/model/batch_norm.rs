use std::collections::HashMap;

use tenon_model::{ChannelStats, Model, TensorProto};
use tenon_tensor::DType;

use crate::build::{assert_valid_ir3, in_ir3, model, operators, random};
use crate::evaluate::{Array, output};

const NORM: &str =
    "weight s [4]; weight t [4]; weight m [4]; weight v [4]; y = BatchNormalization h s t m v; out y []";

/// A convolution with its own bias, one with an added bias, one with a norm, and a head.
fn network() -> Model {
    in_ir3(&model(
        "in x [2,2,1,1]; weight w1 [2,2,1,1]; weight b1 [2]; c1 = Conv x w1 b1; r = Relu c1;
        weight w2 [2,2,1,1]; weight b2 [2,1,1]; c2 = Conv r w2; a2 = Add c2 b2;
        weight w3 [2,2,1,1]; weight b3 [2]; c3 = Conv a2 w3 b3;
        weight s [2]; weight t [2]; weight m [2]; weight v [2]; n = BatchNormalization c3 s t m v epsilon=0.1;
        weight w4 [3,2,1,1]; weight b4 [3]; y = Conv n w4 b4; out y [2,3,1,1]",
    ))
}

/// The second channel is dead.
fn stats(variance: f32) -> HashMap<String, ChannelStats> {
    let stats = ChannelStats { mean: vec![-2.0, 3.0], variance: vec![variance, -1e-9] };
    ["c1", "a2", "c3"].map(|name| (name.into(), stats.clone())).into()
}

#[test]
fn restoring_keeps_the_function_and_folding_gives_the_graph_back() {
    let (original, x) = (network(), random("x", &[2, 2, 1, 1]));
    assert_eq!(original.folded_convolutions(), ["c1", "a2"]);
    assert_eq!(original.batch_norm_inputs(), ["c3"]);

    let restored = original.restore_batch_norm(&stats(4.0)).unwrap();
    output(&restored, &x).assert_close(&output(&original, &x), 1e-6, "restored");
    assert_valid_ir3(&restored);
    assert!(restored.folded_convolutions().is_empty());
    let running = restored
        .running_statistics()
        .into_iter()
        .map(|name| Array::from(&restored.weight(&name).unwrap()).values);
    assert_eq!(running.flatten().collect::<Vec<_>>(), [-2.0, 3.0, 4.0, 0.0].repeat(3));

    let moved =
        restored.weights().unwrap().into_iter().map(|(name, old)| (name.clone(), random(&name, old.shape())));
    let trained =
        Model::from_bytes(&restored.with_weights(&moved.collect()).unwrap().to_bytes().unwrap()).unwrap();
    let folded = trained.fold_batch_norm(true).unwrap();
    output(&folded, &x).assert_close(&output(&trained, &x), 1e-6, "folded");
    assert_eq!(folded.with_weights(&original.weights().unwrap()).unwrap(), original);
}

#[test]
fn half_precision_holds_a_variance_beyond_its_range() {
    let mut proto = network().proto().clone();
    for stored in &mut proto.graph.as_mut().unwrap().initializers {
        *stored =
            TensorProto::from_tensor(&stored.name, &stored.to_tensor().unwrap().cast(DType::F16).unwrap());
    }
    let (half, x) = (Model::from_proto(proto).unwrap(), random("x", &[2, 2, 1, 1]));
    let restored = half.restore_batch_norm(&stats(1e6)).unwrap();
    assert!(restored.weights().unwrap().values().all(|weight| weight.dtype() == DType::F16));
    output(&restored, &x).assert_close(&output(&half, &x), 2e-3, "float16");
}

#[test]
fn bad_statistics_name_the_node() {
    let short = [("c1".into(), ChannelStats { mean: vec![0.0], variance: vec![1.0] })].into();
    for (stats, expected) in [(stats(f32::NAN), "not finite"), (short, "has 2 channels")] {
        let message = network().restore_batch_norm(&stats).unwrap_err().message();
        assert!(message.starts_with("node `c1` (Conv)") && message.contains(expected), "{message}");
    }
}

#[test]
fn folding_happens_where_it_is_exact() {
    let (image, rows) = (random("x", &[2, 4, 1, 4]), random("x", &[2, 4]));
    let cases = [
        (&image, "weight w [4,2,1,1]; h = Conv x w group=2", "Conv"),
        (&image, "weight w [4,2,1,1]; weight b [4]; h = ConvTranspose x w b group=2", "ConvTranspose"),
        (
            &image,
            "weight w [4,4,1,1]; weight b [4]; weight a [4,1,1]; c = Conv x w b; h = Add a c",
            "Conv Add",
        ),
        (&image, "weight w [4,4,1,1]; c = Conv x w; h = Conv c w", "Conv Conv"),
        (&rows, "weight w [4,4]; weight b [1,4]; h = Gemm x w b alpha=2.0 beta=0.5", "Gemm"),
        (&rows, "weight w [4,4]; u = Transpose w perm=[1,0]; h = Gemm x u transB=1", "Transpose Gemm"),
        (
            &image,
            "weight w [4,4,1,1]; weight a [4]; c = Conv x w; h = Add c a",
            "Conv Add BatchNormalization",
        ),
        (&image, "weight w [4,4,1,1]; h = Conv x w; out h []", "Conv BatchNormalization"),
        (&rows, "weight w [4,4]; weight b [2,1]; h = Gemm x w b", "Gemm BatchNormalization"),
    ];
    for (x, text, expected) in cases {
        let original = model(&format!("in x []; {text}; {NORM}"));
        let folded = original.fold_batch_norm(false).unwrap();
        assert_eq!(operators(&folded), expected, "{text}");
        output(&folded, x).assert_close(&output(&original, x), 1e-6, text);
        assert_eq!(original.fold_batch_norm(true).unwrap(), original);
    }
}
