use tenon_model::{Model, ValueType, nearest_names};
use tenon_tensor::{DType, Result};

use crate::build::{in_ir3, model, operators, shared};

fn cut(model: &Model, inputs: &[&str], outputs: &[&str]) -> Result<Model> {
    let typed = |names: &[&str]| {
        Vec::from_iter(names.iter().map(|&name| (name.into(), ValueType::fixed(DType::F32, &[2]))))
    };
    model.cut(&typed(inputs), &typed(outputs))
}

fn residual() -> Model {
    in_ir3(&model(
        "in x [2]; in z [2]; weight w [2]; weight v [2]; stem = Mul x w; branch = Relu stem; sum = Add stem branch;
        late = Sub sum z; y = Div late v; out y [2]",
    ))
}

#[test]
fn a_cut_keeps_only_what_it_needs() {
    let cases: [(&[&str], &[&str], &str, &str); 4] = [
        (&[], &[], "x z w v", "Mul Relu Add Sub Div"),
        (&[], &["branch"], "x w", "Mul Relu"),
        (&["sum"], &[], "sum z v", "Sub Div"),
        (&["branch", "stem"], &["sum"], "branch stem", "Add"),
    ];
    for (inputs, outputs, expected_inputs, expected_nodes) in cases {
        let part = cut(&residual(), inputs, outputs).unwrap();
        let names = Vec::from_iter(part.graph().inputs.iter().map(|input| input.name.as_str())).join(" ");
        assert_eq!((names.as_str(), operators(&part).as_str()), (expected_inputs, expected_nodes));
    }
}

#[test]
fn a_bad_cut_says_what_would_work() {
    let cases: [(&[&str], &str); 3] = [
        (&["branch"], "make `stem` an input too"),
        (&["brnach"], "did you mean `branch`?"),
        (&["sum", "sum"], "twice"),
    ];
    for (inputs, expected) in cases {
        let message = cut(&residual(), inputs, &[]).unwrap_err().to_string();
        assert!(message.contains(expected), "{message}");
    }
}

#[test]
fn a_functions_own_names_do_not_disturb_a_cut() {
    let Some(path) = shared("cases/local_function.onnx") else { return };
    let model = Model::load(path).unwrap();
    assert_eq!(model.value_names(), ["x", "hidden", "y"]);
    for part in [cut(&model, &["hidden"], &[]).unwrap(), cut(&model, &[], &["hidden"]).unwrap()] {
        assert_eq!(
            (operators(&part).as_str(), part.functions(), part.parameters().len()),
            ("Dense", model.functions(), 1)
        );
    }
}

#[test]
fn near_names_include_parts_of_long_ones() {
    let names = ["/layer4/relu/Relu_output_0", "/avgpool/GlobalAveragePool_output_0", "logits"];
    assert_eq!(nearest_names("avgpool", names), [names[1]]);
    assert_eq!(nearest_names("Logit", names), [names[2]]);
    assert!(nearest_names("zebra", names).is_empty());
}
