use std::collections::BTreeMap;

use tenon_model::{Function, Graph, Model, Node};
use tenon_tensor::{DType, Tensor};

use crate::build::{graph, model, operators, random};

fn branching(outer: &str, branch: &str) -> Graph {
    let mut outer = graph(outer);
    outer.nodes[0].set("then_branch", graph(branch));
    outer
}

#[test]
fn nodes_are_sorted_by_what_they_and_their_subgraphs_read() {
    let outer =
        branching("in x [1]; y = If x; a = Relu x; b = Neg x; out y [1]", "d = Abs c; c = Exp a; out d [1]");
    let model = Model::from_graph(outer, 17).unwrap();
    assert_eq!(operators(&model), "Relu If Neg");
    let node = &model.graph().nodes[1];
    assert_eq!(node.reads(), ["x", "a"]);
    assert_eq!(node.subgraphs().next().unwrap().nodes[0].op_type, "Exp");
}

#[test]
fn a_long_reversed_chain_needs_no_stack() {
    let mut chain = graph("in v0 [1]; out v100000 [1]");
    chain.nodes = (0..100_000)
        .rev()
        .map(|at| Node::new("Relu", &[&format!("v{at}")], &[&format!("v{}", at + 1)]))
        .collect();
    let model = Model::from_graph(chain, 17).unwrap();
    assert_eq!(model.graph().nodes[0].inputs, ["v0"]);
    assert!(model.parameters().is_empty() && model.head().is_err());
}

#[test]
fn a_broken_graph_names_the_node() {
    let cases = [
        (
            graph("in x [1]; a = Add x b; b = Relu a; out b [1]"),
            "node `a` (Add): it depends on its own output",
        ),
        (graph("y = Relu x; out y [1]"), "node `y` (Relu): it reads `x`, which nothing makes"),
        (
            graph("in x [1]; y = Relu x; y = Neg x"),
            "node `y` (Neg): it makes `y`, and so does node `y` (Relu)",
        ),
        (graph("in x [1]; out y [1]"), "nothing makes the output `y`"),
        (branching("in x [1]; y = If x", "a = Abs z"), "node `y` (If): node `a` (Abs): it reads `z`"),
    ];
    for (graph, expected) in cases {
        let message = Model::from_graph(graph, 17).unwrap_err().message();
        assert!(message.starts_with(expected), "{message}");
    }
}

#[test]
fn a_function_may_not_call_itself() {
    let mut proto = model("").proto().clone();
    let nodes = graph("b = local.Again a").nodes;
    proto.functions.push(Function {
        domain: "local".into(),
        name: "Again".into(),
        inputs: vec!["a".into()],
        nodes,
        ..Function::default()
    });
    assert_eq!(Model::from_proto(proto).unwrap_err().message(), "the function `Again` calls itself");
}

#[test]
fn weights_are_replaced_wherever_they_live() {
    let mut outer =
        branching("in x [1]; y = If x; weight a [2]; out y [2]", "weight inner [2]; out inner [2]");
    outer
        .nodes
        .push(Node::new("Constant", &[], &["c"]).with("value", &Tensor::zeros(DType::F16, &[2]).unwrap()));
    let (old, new) = (Model::from_graph(outer, 17).unwrap(), Tensor::new(&[2], &[1f32, 2.0]).unwrap());
    let edited =
        old.with_weights(&["a", "c", "inner"].map(|name| (name.into(), new.clone())).into()).unwrap();
    assert_eq!(
        edited.weights().unwrap(),
        [("a".into(), new.clone()), ("c".into(), new.cast(DType::F16).unwrap())].into()
    );
    assert_eq!((edited.weight("inner").unwrap(), old.weight("a").unwrap()), (new.clone(), random("a", &[2])));

    let error = |name: &str, tensor| {
        old.with_weights(&BTreeMap::from([(name.into(), tensor)])).unwrap_err().to_string()
    };
    assert!(error("iner", new).contains("did you mean `inner`?"));
    assert!(error("a", random("a", &[3])).contains("weight `a`: it has shape [2]"));
}

#[test]
fn metadata_is_replaced_in_place() {
    let model = model("").with_metadata([("a", "1"), ("b", "2")]).with_metadata([("a", "3")]);
    assert_eq!(Vec::from_iter(model.metadata_entries()), [("a", "3"), ("b", "2")]);
    assert_eq!((model.opset("ai.onnx"), model.opset("ai.onnx.ml")), (Some(17), None));
}
