use serde_json::json;

use crate::folder::{CLASSIFIER, EXOTIC, Folder};

#[test]
fn counts_parameters_and_arithmetic_by_layer() {
    let found = Folder::with(CLASSIFIER).json("inspect m.onnx", 0);
    let (kernel, dense) = (4 * 3 * 3 * 3, 5 * 144);
    assert_eq!(found["parameters"], kernel + 4 + dense);
    assert_eq!(found["flops"], f64::from(2 * kernel * 6 * 6 + 2 * dense));
    assert_eq!(found["layers"][0]["parameters"], kernel + 4);
    assert_eq!(found["layers"][3]["flops"], f64::from(2 * dense));
    assert_eq!(found["layers"][1]["outputs"][0]["shape"], json!([1, 4, 6, 6]));
    assert_eq!((&found["head"]["classes"], &found["head"]["features"]), (&json!(5), &json!("features")));
    assert_eq!((&found["runs"], &found["trains"]), (&json!(true), &json!(true)));
}

#[test]
fn free_sizes_are_shown_by_name() {
    let folder = Folder::with(
        "in x [1,3,8,8]; out y [1,4,4,4]; weight w [4,3,1,1]; c = Conv x w; y = MaxPool c kernel_shape=[2,2] strides=[2,2]",
    );
    let found = folder.json("inspect m.onnx --input-shape x=n,3,h,w", 0);
    assert_eq!(found["layers"][0]["outputs"][0]["shape"], json!(["n", 4, "h", "w"]));
    assert_eq!(found["outputs"][0]["shape"], json!(["n", 4, null, null]));
}

#[test]
fn lists_every_unsupported_node_and_succeeds() {
    let folder = Folder::with(EXOTIC);
    let found = folder.json("inspect m.onnx", 0);
    let twists = ["node `b_node` (Twist)", "node `c_node` (Twist)"];
    assert_eq!(found["unsupported"], json!({"acme.Shout": ["node `d_node` (Shout)"], "acme.Twist": twists}));
    assert_eq!((&found["runs"], &found["problems"]), (&json!(false), &json!([])));
    let report = folder.run("inspect m.onnx");
    assert!(report.status == 0 && twists.iter().all(|node| report.out.contains(node)), "{}", report.out);
}

#[test]
fn says_why_a_constant_is_not_trained() {
    let folder = Folder::with(
        "in x [2,3]; out y [2,4]; weight early [3,3]; weight late [3,4]; floats half [0.5];
        a = MatMul x early; whole = Cast a to=6; b = Cast whole to=1; c = Mul b half; y = MatMul c late",
    );
    let found = folder.json("inspect m.onnx", 0);
    let constant =
        |name: &str| found["constants"].as_array().unwrap().iter().find(|one| one["name"] == name).unwrap();
    assert_eq!(constant("early")["blocked_by"], "node `whole_node` (Cast)");
    assert_eq!(constant("late")["trained"], true);
    assert_eq!(constant("half")["reason"], "a single number");
    assert_eq!(found["trains"], false);
}

#[test]
fn shapes_that_do_not_meet_are_reported() {
    let found =
        Folder::with("in x [2,3]; out y [2,4]; weight w [5,4]; y = MatMul x w").json("inspect m.onnx", 0);
    assert!(found["problems"][0].as_str().unwrap().contains("node `y_node` (MatMul)"), "{found}");
    assert_eq!(found["runs"], false);
}
