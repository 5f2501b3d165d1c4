use crate::build::shared;
use crate::folder::{CLASSIFIER, Folder, floats};

const CHAIN: &str = "in x [2,3]; out y [2,3]; floats k [2]; a = Relu x; b = Mul a k; c = Neg b; y = Tanh c";

#[test]
fn names_the_first_layer_where_two_models_part() {
    let folder = Folder::with(CHAIN);
    let cases = [
        ("the same", CHAIN.to_owned(), None),
        ("a constant", CHAIN.replace("[2];", "[2.5];"), Some("b")),
        ("the last operator", CHAIN.replace("Tanh", "Sigmoid"), Some("y")),
        ("other names", CHAIN.replace(" x", " input").replace(" y", " output"), None),
        ("a name with two meanings", CHAIN.replace("b = Mul a k; c = Neg b", "b = Neg a; c = Mul b k"), None),
        ("one more output", format!("{CHAIN}; out a [2,3]"), Some("a")),
    ];
    for (change, other, first) in cases {
        folder.model("other.onnx", &other);
        let found = folder.json("diff m.onnx other.onnx", first.is_some().into());
        assert_eq!(found["first"]["name"].as_str(), first, "{change}");
    }
}

#[test]
fn runs_on_the_given_data() {
    let folder = Folder::with(CHAIN);
    folder.model("other.onnx", &CHAIN.replace("[2];", "[3];"));
    for (value, status) in [(-1.0, 0), (0.1, 1)] {
        folder.npz("data.npz", &[("x", floats(&[2, 3], &[value; 6]))]);
        folder.json("diff m.onnx other.onnx --data data.npz", status);
    }
}

#[test]
fn runs_on_a_folder_of_pictures() {
    let folder = Folder::with(CLASSIFIER);
    folder.model("other.onnx", &CLASSIFIER.replace("Relu", "Tanh"));
    for (class, level) in [("dark", 20), ("light", 230)] {
        std::fs::create_dir_all(folder.path("data").join(class)).unwrap();
        tenon_data::write_grey_png(&folder.path("data").join(class).join("1.png"), (4, 4), &[level; 16])
            .unwrap();
    }
    let found = folder.json("diff m.onnx other.onnx --data data --preprocess unit", 1);
    assert_eq!(found["first"]["node"], "node `relu_node` (Relu)");
    assert_eq!(found["outputs"][0]["elements"], 2 * 5);
}

#[test]
fn checks_recorded_outputs_within_the_tolerance() {
    let folder = Folder::with("in x [2]; out y [2]; y = Neg x");
    for (recorded, flags, status) in
        [(-1.00005, "", 0), (-1.001, "", 1), (-1.001, "--rtol 0.01", 0), (-1.1, "--atol 0.2", 0)]
    {
        folder.npz(
            "r.npz",
            &[("in:x", floats(&[2], &[1.0, 500.0])), ("out:y", floats(&[2], &[recorded, -500.0]))],
        );
        folder.json(&format!("diff m.onnx --expect r.npz {flags}"), status);
    }
    folder.npz("r.npz", &[("in:x", floats(&[2], &[1.0, 2.0]))]);
    folder.refuses("diff m.onnx --expect r.npz", &["r.npz", "`out:NAME`"]);
}

#[test]
fn every_recorded_case_agrees() {
    let Some(cases) = shared("cases") else { return };
    let (folder, mut checked) = (Folder::with(CHAIN), 0);
    for path in cases.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
        if path.extension().is_some_and(|extension| extension == "onnx") {
            let mut command = folder.command("diff --expect");
            let output = command.args([path.with_extension("npz"), path.clone()]).output().unwrap();
            assert!(output.status.success(), "{}: {output:?}", path.display());
            checked += 1;
        }
    }
    assert!(checked > 0);
}
