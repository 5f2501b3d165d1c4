use serde_json::json;

use crate::folder::{CLASSIFIER, Folder};

#[test]
fn a_profile_accounts_for_all_the_arithmetic() {
    let folder = Folder::with(CLASSIFIER);
    let (conv, dense) = (2.0 * 108.0 * 36.0, 2.0 * 720.0);
    // The first layer needs no gradient of its input.
    for (flags, flops) in [("", conv + dense), ("--train", 2.0 * conv + 3.0 * dense)] {
        let found =
            folder.json(&format!("bench m.onnx --profile --batch-size 4 --seconds 0 --threads 1 {flags}"), 0);
        assert_eq!(found["inputs"][0]["shape"], json!([4, 3, 8, 8]));
        assert_eq!((&found["flops"], &found["threads"]), (&json!(4.0 * flops), &json!(1)), "{flags}");
        for rows in ["layers", "kernels"] {
            let counted: f64 =
                found[rows].as_array().unwrap().iter().map(|row| row["flops"].as_f64().unwrap()).sum();
            assert_eq!(counted, 4.0 * flops, "{flags} {rows}");
        }
    }
}

#[test]
fn a_size_that_the_model_cannot_take_is_refused() {
    Folder::with(CLASSIFIER).refuses("bench m.onnx --size 32", &["node `features_node`", "[1, 3, 8, 8]"]);
}
