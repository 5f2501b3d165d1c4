use tenon_model::{Dim, Model};
use tenon_tensor::{Result, Tensor};

use crate::build::{model, random};
use crate::evaluate::{Array, evaluate, output};

fn free(model: &Model, x: &Tensor) -> Result<Model> {
    model.free_batch(&evaluate(model, x).into_iter().map(|(name, value)| (name, value.shape)).collect())
}

fn declared(model: &Model) -> String {
    format!("{} to {}", model.inputs()[0].ty(), model.outputs()[0].ty())
}

fn named(sizes: &str) -> Vec<(String, Vec<Dim>)> {
    let dim = |size: &str| size.parse().map_or(Dim::Named(size.into()), Dim::Fixed);
    vec![("x".into(), sizes.split(',').map(dim).collect())]
}

#[test]
fn each_sample_of_any_batch_gives_what_it_gave_before() {
    // `B` is the fixed batch size, and `2B` twice that. The input is [B, 3, 4].
    let cases = [
        "ints s [B,12]; y = Reshape x s; out y [B,12]",
        "ints s [B,-1]; y = Reshape x s allowzero=1; out y [B,12]",
        "ints b [B]; ints r [-1]; s = Concat b r axis=0; y = Reshape x s; out y [B,12]",
        "h = Shape x; ints one [1]; t = Gather h one; ints b [B]; ints r [4]; s = Concat b t r axis=0;
            y = Reshape x s; out y [B,3,4]",
        // The sizes also shape a weight.
        "ints s [B,12]; f = Reshape x s; weight w [12]; r = Tile w one; ints one [B]; u = Reshape r s;
            y = Mul f u; out y [B,12]",
        // Attention merges the batch with the heads, and then with time.
        "t = Transpose x perm=[1,0,2]; ints s [3,2B,2]; h = Reshape t s; u = Transpose h perm=[1,0,2];
            weight w [2,3,2]; ints n [B,1,1]; bias = Tile w n; a = Add u bias; v = Transpose a perm=[1,0,2];
            ints rows [3B,4]; r = Reshape v rows; ints back [3,B,4]; z = Reshape r back;
            y = Transpose z perm=[1,0,2]; out y [B,3,4]",
        "weight token [1,1,4]; ints s [B,1,4]; e = Expand token s; y = Concat e x axis=1; out y [B,4,4]",
        "ints s [B,1,12]; r = Reshape x s; ints wide [B,2,12]; y = Expand r wide; out y [B,2,12]",
    ];
    for (case, batch) in cases.into_iter().flat_map(|case| [(case, 1), (case, 2)]) {
        let sized =
            |text: String, times: usize| text.replace(&format!("{times}B"), &(times * batch).to_string());
        let text =
            [2, 3].into_iter().fold(format!("in x [B,3,4]; {case}"), sized).replace('B', &batch.to_string());
        let fixed = model(&text);
        let parts = ["a", "b", "c"].map(|name| random(name, &[batch, 3, 4]));
        let freed = free(&fixed, &parts[0]).unwrap();

        let joined = |arrays: [Array; 3]| {
            let shape = [&[3 * batch], &arrays[0].shape[1..]].concat();
            Array { shape, values: arrays.into_iter().flat_map(|array| array.values).collect() }
        };
        let expected = joined(parts.each_ref().map(|part| output(&fixed, part)));
        output(&freed, &joined(parts.each_ref().map(Array::from)).tensor())
            .assert_close(&expected, 0.0, &text);
        assert!(declared(&freed).starts_with("float32 [batch, 3, 4] to float32 [batch, "), "{text}");
        assert_eq!(free(&freed, &parts[0]).unwrap(), freed, "{text}");
    }
}

#[test]
fn a_squeezed_batch_gets_its_axis_back() {
    let fixed = model("in x [1,3,1]; s = Squeeze x; weight w [3,2]; y = MatMul s w; out y [2]");
    let freed = free(&fixed, &random("x", &[1, 3, 1])).unwrap();
    assert_eq!(declared(&freed), "float32 [batch, 3, 1] to float32 [batch, 2]");
    for batch in [1, 4] {
        assert_eq!(output(&freed, &random("x", &[batch, 3, 1])).shape, [batch, 2]);
    }
}

#[test]
fn a_free_input_with_a_baked_reshape_is_mended() {
    let fixed = model("in x [1,3,4]; ints s [1,-1]; y = Reshape x s; out y [1,12]");
    let freed = free(&fixed.with_input_shape(&named("n,3,4")).unwrap(), &random("x", &[1, 3, 4])).unwrap();
    assert_eq!(declared(&freed), "float32 [n, 3, 4] to float32 [n, 12]");
    assert_eq!(output(&freed, &random("x", &[5, 3, 4])).shape, [5, 12]);
}

#[test]
fn samples_that_are_not_alike_are_refused() {
    let cases = [
        ("weight w [2,1,2,1]; y = Add x w", "`w` differs"),
        ("t = Transpose x perm=[1,0,2,3]; weight w [1,2,1,1]; y = Conv t w", "would mix the samples"),
    ];
    for (text, expected) in cases {
        let message = free(&model(&format!("in x [2,1,2,1]; {text}")), &random("x", &[2, 1, 2, 1]))
            .unwrap_err()
            .message();
        assert!(message.starts_with("node `y`") && message.contains(expected), "{message}");
    }
}

#[test]
fn new_input_sizes_outdate_only_what_they_may_change() {
    let scores = model("in x [1,3,8,8]; weight w [5,3,1,1]; y = Conv x w; out y [1,5,8,8]");
    let cases = [
        ("n,3,8,8", "float32 [n, 3, 8, 8] to float32 [n, 5, 8, 8]"),
        ("1,3,h,6", "float32 [1, 3, h, 6] to float32 [1, 5, ?, ?]"),
    ];
    for (sizes, expected) in cases {
        assert_eq!(declared(&scores.with_input_shape(&named(sizes)).unwrap()), expected);
    }
    assert!(scores.with_input_shape(&named("1,3")).unwrap_err().to_string().contains("give 4 sizes"));
    assert!(
        scores
            .with_input_shape(&[("X".into(), vec![])])
            .unwrap_err()
            .to_string()
            .contains("did you mean `x`?")
    );
}
