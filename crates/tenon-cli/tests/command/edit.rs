use serde_json::json;

use crate::build::random;
use crate::folder::{CLASSIFIER, EXOTIC, Folder};

#[test]
fn edits_declare_their_inputs_and_outputs() {
    let folder = Folder::with(CLASSIFIER);
    folder.json("edit m.onnx --out free.onnx --input-shape batch,3,8,8", 0);
    let cases = [
        ("m.onnx --cut-after relu", "x", json!([1, 3, 8, 8]), "relu", json!([1, 4, 6, 6])),
        ("m.onnx --cut-before relu_node", "conv", json!([1, 4, 6, 6]), "y", json!([1, 5])),
        ("m.onnx --classes 2", "x", json!([1, 3, 8, 8]), "y", json!([1, 2])),
        ("m.onnx --input-shape x=7,3,8,8", "x", json!([7, 3, 8, 8]), "y", json!([7, 5])),
        (
            "m.onnx --cut-after conv_node --input-shape 1,3,20,9",
            "x",
            json!([1, 3, 20, 9]),
            "conv",
            json!([1, 4, 18, 7]),
        ),
        (
            "free.onnx --cut-before relu --cut-after features",
            "relu",
            json!(["batch", 4, 6, 6]),
            "features",
            json!(["batch", 144]),
        ),
    ];
    for (edit, input, input_shape, output, output_shape) in cases {
        folder.json(&format!("edit {edit} --out new.onnx"), 0);
        let model = tenon::Model::load(folder.path("new.onnx")).unwrap();
        let declared =
            [(&model.inputs()[0], input, input_shape), (&model.outputs()[0], output, output_shape)];
        for (port, name, shape) in declared {
            let shape = shape.to_string().replace('"', "").replace(',', ", ");
            assert_eq!(
                (port.name.as_str(), port.ty.to_string()),
                (name, format!("float32 {shape}")),
                "{edit}"
            );
        }
    }
}

#[test]
fn the_two_halves_compute_the_whole() {
    let folder = Folder::with(CLASSIFIER);
    folder.npy("x.npy", &random("x", &[1, 3, 8, 8]));
    folder.json("edit m.onnx --cut-after relu --out front.onnx", 0);
    folder.json("edit m.onnx --cut-before relu --out back.onnx", 0);
    folder.json("run front.onnx x.npy --out middle.npz", 0);
    assert_eq!(folder.json("run back.onnx middle.npz", 0), folder.json("run m.onnx x.npy", 0));
}

#[test]
fn a_freed_batch_runs_at_another_size() {
    let folder = Folder::with(CLASSIFIER);
    folder.npy("x.npy", &random("x", &[3, 3, 8, 8]));
    folder.json("edit m.onnx --input-shape x=n,3,8,8 --out free.onnx", 0);
    assert_eq!(folder.json("run free.onnx x.npy", 0)["outputs"][0]["shape"], json!([3, 5]));
}

#[test]
fn inputs_that_share_a_size_change_together() {
    let folder = Folder::with("in a [1,3]; in b [1,3]; out y [1,6]; y = Concat a b axis=1");
    for (edit, batch) in
        [("m.onnx --input-shape a=n,3", json!("n")), ("new.onnx --input-shape b=4,3", json!(4))]
    {
        let found = folder.json(&format!("edit {edit} --out new.onnx"), 0);
        for port in [&found["inputs"][0], &found["inputs"][1], &found["outputs"][0]] {
            assert_eq!(port["shape"][0], batch, "{edit}");
        }
    }
}

#[test]
fn a_size_that_a_reshape_fixes_cannot_be_freed() {
    let folder =
        Folder::with("in x [1,1,224,224]; out y [1,224,224]; ints to [-1,224,224]; y = Reshape x to");
    folder.refuses("edit m.onnx --out new.onnx --input-shape 1,1,h,w", &["`h` can't be free", "`y_node`"]);
}

#[test]
fn unknown_operators_can_be_cut_off_or_kept() {
    let folder = Folder::with(EXOTIC);
    for (edit, runs) in
        [("--cut-after a", true), ("--cut-before d --input-shape 2,3", true), ("--classes 9", false)]
    {
        folder.json(&format!("edit m.onnx {edit} --out new.onnx"), 0);
        assert_eq!(folder.json("inspect new.onnx", 0)["runs"], runs, "{edit}");
    }
}

#[test]
fn a_wrong_edit_writes_nothing() {
    let folder = Folder::with(CLASSIFIER);
    let cases: [(_, &[_]); 6] = [
        ("--cut-after feautres", &["`feautres`", "did you mean `features`"]),
        ("--cut-before relu_nod", &["did you mean `relu_node`"]),
        ("--input-shape z=1,3,8,8", &["no input", "`z`"]),
        ("--input-shape x=1,3,8", &["give 4 sizes"]),
        ("--input-shape x=1,3,9,9", &["node `features_node` (Reshape)", "[1, 3, 8, 8]"]),
        ("--input-shape x=1,3,h,w", &["h = 224", "node `features_node` (Reshape)"]),
    ];
    for (edit, words) in cases {
        folder.refuses(&format!("edit m.onnx --out new.onnx {edit}"), words);
        assert!(!folder.path("new.onnx").exists());
    }
}

#[test]
fn an_upgraded_and_simplified_model_computes_the_same() {
    let folder =
        Folder::with("in x [2,3,4]; out y [2,3]; a = Identity x; y = ReduceMean a axes=[2] keepdims=0");
    folder.json("edit m.onnx --opset 18 --simplify --out new.onnx", 0);
    let edited = tenon_model::Model::load(folder.path("new.onnx")).unwrap();
    assert_eq!((edited.opset(""), edited.graph().nodes.len()), (Some(18), 1));
    folder.json("diff m.onnx new.onnx", 0);
    folder.refuses("edit m.onnx --opset 11 --out old.onnx", &["m.onnx", "17", "11"]);
}
