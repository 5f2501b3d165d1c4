//! Small models written as text, and the real files that the tests may read.

use std::path::{Path, PathBuf};

use tenon_model::{Graph, Model, Node, TensorProto, ValueInfo, ValueType};
use tenon_tensor::{DType, Rng, Tensor};

/// Numbers between 0.5 and 1.5, so that any of them can be a variance.
pub fn random(name: &str, shape: &[usize]) -> Tensor {
    let mut rng = Rng::new(&name.bytes().map(u64::from).collect::<Vec<_>>());
    let len = shape.iter().product();
    Tensor::from_numbers(DType::F32, shape, (0..len).map(|_| rng.uniform() + 0.5)).unwrap()
}

fn numbers<T: std::str::FromStr<Err: std::fmt::Debug>>(list: &str) -> Vec<T> {
    list.trim_matches(['[', ']'])
        .split(',')
        .filter(|item| !item.is_empty())
        .map(|item| item.parse().unwrap())
        .collect()
}

/// A graph from statements that end in `;`:
///
/// - `in x [2,3]` and `out y [2,3]` declare floats;
/// - `weight w [3,4]` stores random floats, `floats f [0,1]` and `ints s [1,-1]` the listed numbers;
/// - `y = Gemm x w transB=1 alpha=0.5` is a node, whose `_` is an absent input.
pub fn graph(text: &str) -> Graph {
    let mut graph = Graph { name: "test".into(), ..Graph::default() };
    for statement in text.split(';') {
        let declare = |name, shape| ValueInfo::new(name, &ValueType::fixed(DType::F32, &numbers(shape)));
        let mut store =
            |name: &str, tensor: Tensor| graph.initializers.push(TensorProto::from_tensor(name, &tensor));
        match *statement.split_whitespace().collect::<Vec<_>>() {
            [] => {}
            ["in", name, shape] => graph.inputs.push(declare(name, shape)),
            ["out", name, shape] => graph.outputs.push(declare(name, shape)),
            ["weight", name, shape] => store(name, random(name, &numbers(shape))),
            ["floats", name, list] => {
                store(name, Tensor::new::<f32>(&[list.split(',').count()], &numbers(list)).unwrap())
            }
            ["ints", name, list] => {
                store(name, Tensor::new::<i64>(&[list.split(',').count()], &numbers(list)).unwrap())
            }
            [output, "=", op, ref rest @ ..] => graph.nodes.push(node(output, op, rest)),
            _ => panic!("can't read `{statement}`"),
        }
    }
    graph
}

fn node(output: &str, op: &str, rest: &[&str]) -> Node {
    let (domain, op) = op.rsplit_once('.').unwrap_or(("", op));
    let start = Node { domain: domain.into(), ..Node::new(op, &[], &[output]) };
    rest.iter().fold(start, |mut node, word| match word.split_once('=') {
        Some((name, list)) if list.starts_with('[') => node.with(name, numbers::<i64>(list)),
        Some((name, float)) if float.contains('.') => node.with(name, float.parse::<f32>().unwrap()),
        Some((name, int)) => node.with(name, int.parse::<i64>().unwrap()),
        None => {
            node.inputs.push(if *word == "_" { String::new() } else { word.to_string() });
            node
        }
    })
}

pub fn model(text: &str) -> Model {
    Model::from_graph(graph(text), 17).unwrap()
}

/// The same model as an old exporter writes it: IR 3, with the initializers among the inputs.
pub fn in_ir3(model: &Model) -> Model {
    let mut proto = model.proto().clone();
    let graph = proto.graph.as_mut().unwrap();
    for tensor in &graph.initializers {
        let ty = ValueType::fixed(tensor.dtype().unwrap(), &tensor.shape().unwrap());
        graph.inputs.push(ValueInfo::new(&tensor.name, &ty));
    }
    (proto.ir_version, proto.opsets[0].version) = (3, 8);
    Model::from_proto(proto).unwrap()
}

/// Checks that each initializer, and nothing else that is stored, is declared as an input of its own type.
pub fn assert_valid_ir3(model: &Model) {
    let graph = model.graph();
    assert_eq!(graph.inputs.len(), graph.initializers.len() + 1);
    for tensor in &graph.initializers {
        let declared = graph.inputs.iter().find(|input| input.name == tensor.name).unwrap();
        assert_eq!(declared.ty(), ValueType::fixed(tensor.dtype().unwrap(), &tensor.shape().unwrap()));
    }
}

pub fn operators(model: &Model) -> String {
    model.graph().nodes.iter().map(|node| node.op_type.as_str()).collect::<Vec<_>>().join(" ")
}

/// A path in the test data beside the repository, or nothing where that is missing.
pub fn shared(path: &str) -> Option<PathBuf> {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared").join(path);
    if !path.exists() {
        assert!(std::env::var_os("CI").is_none(), "{} is missing", path.display());
        eprintln!("skipped: {} is missing", path.display());
    }
    path.exists().then_some(path)
}
