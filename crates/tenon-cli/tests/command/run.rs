use serde_json::json;
use tenon::Tensor;

use crate::folder::{Folder, floats};

fn subtraction() -> Folder {
    let folder = Folder::with("in a [2,2]; in b [2,2]; out y [2,2]; y = Sub a b");
    let (a, b) = (floats(&[2, 2], &[5.0, 6.0, 7.0, 8.5]), floats(&[2, 2], &[1.0; 4]));
    folder.npy("a.npy", &a);
    folder.npy("b=1.npy", &b);
    folder.npz("both.npz", &[("b", b.clone()), ("a", a.clone())]);
    folder.npz("recorded.npz", &[("in:a", a.clone()), ("in:b", b), ("out:y", a)]);
    folder
}

#[test]
fn arrays_are_fed_by_name() {
    let folder = subtraction();
    for inputs in ["b=b=1.npy a=a.npy", "both.npz", "recorded.npz"] {
        let found = folder.json(&format!("run m.onnx {inputs}"), 0);
        assert_eq!(found["outputs"][0]["elements"], json!([4.0, 5.0, 6.0, 7.5]), "{inputs}");
    }
}

#[test]
fn results_go_to_a_file() {
    let folder = subtraction();
    folder.json("run m.onnx both.npz --out y.npz", 0);
    let expected = vec![("y".to_owned(), floats(&[2, 2], &[4.0, 5.0, 6.0, 7.5]))];
    assert_eq!(tenon_data::read_npz(&folder.path("y.npz")).unwrap(), expected);
    folder.json("run m.onnx both.npz --out y.csv", 0);
    assert_eq!(std::fs::read_to_string(folder.path("y.csv")).unwrap(), "y[0],y[1]\n4.0,5.0\n6.0,7.5\n");
}

#[test]
fn a_wrong_feed_says_what_was_expected_and_what_came() {
    let folder = subtraction();
    folder.npy("long.npy", &floats(&[3], &[0.0; 3]));
    folder.npy("whole.npy", &Tensor::new(&[2, 2], &[0i64; 4]).unwrap());
    std::fs::write(folder.path("text.npy"), "no array").unwrap();
    let cases: [(_, &[_]); 9] = [
        ("a=a.npy b=long.npy", &["input `b`", "float32 [2, 2]", "float32 [3]"]),
        ("a=a.npy b=whole.npy", &["input `b`", "float32", "int64"]),
        ("a=a.npy", &["`b` was not fed"]),
        ("a=a.npy c=a.npy", &["no input `c`", "`a`, `b`"]),
        ("a=a.npy a=a.npy", &["`a` is fed twice"]),
        ("a.npy", &["2 inputs", "NAME=FILE.npy"]),
        ("a=a.npy b=text.npy", &["text.npy"]),
        ("both.npz --out y.txt", &["y.txt", ".npz"]),
        ("both.npz --out nowhere/y.npz", &["`nowhere` doesn't exist"]),
    ];
    for (inputs, words) in cases {
        folder.refuses(&format!("run m.onnx {inputs}"), words);
    }
}
