//! ONNX files, and all that is done with the models in them.
//!
//! A seed carries its own feeds, as the defaults of its inputs.

use std::path::Path;

use prost::Message;
use tenon::{Backward, ExportOptions, Model, Session, SessionOptions, Trainer, TrainerOptions};
use tenon_model::proto::{Entry, SparseTensorProto};
use tenon_model::{Dim, Function, Graph, Node, TensorProto, ValueInfo, ValueType};
use tenon_tensor::{DType, Data, Result, Rng, Tensor, ensure};

use super::write;
use crate::verdict::attempt;
use crate::{Target, mutate};

/// Reading and writing, with any bytes.
pub(super) const FILE: Target =
    Target { name: "onnx", seeds: file_seeds, mutate: mutate::bytes, run: round_trip };

/// Using a model that is well formed as a file. `tests/fuzz_seeds.py` has thousands more seeds for it.
pub(super) const MODEL: Target = Target {
    name: "model",
    seeds: || vec![network().encode_to_vec()],
    mutate: mutate::model,
    run: use_model,
};

type Feeds = Vec<(String, Tensor)>;

fn noise(dtype: DType, shape: &[usize]) -> Result<Tensor> {
    let len = tenon_tensor::shape::checked_len(shape)?;
    ensure!(len <= 1 << 16, Input, "the input is too large to fuzz with");
    let mut rng = Rng::new(&[0]);
    Tensor::from_numbers(dtype, shape, (0..len).map(|_| 2.0 * rng.uniform()))
}

fn network() -> tenon_model::proto::ModelProto {
    let stored = |(name, shape)| TensorProto::from_tensor(name, &noise(DType::F32, shape).unwrap());
    let weights: [(_, &[usize]); 4] =
        [("x", &[1, 2, 4, 4]), ("k", &[2, 2, 3, 3]), ("b", &[2]), ("w", &[3, 8])];
    let graph = Graph {
        nodes: vec![
            Node::new("Conv", &["x", "k", "b"], &["c"]).with("pads", [1; 4]),
            Node::new("BatchNormalization", &["c", "b", "b", "b", "b"], &["n"]).with("epsilon", 0.1),
            Node::new("MaxPool", &["n"], &["p"]).with("kernel_shape", [2, 2]).with("strides", [2, 2]),
            Node::new("Flatten", &["p"], &["f"]),
            Node::new("Gemm", &["f", "w"], &["y"]).with("transB", 1),
        ],
        initializers: weights.map(stored).into(),
        inputs: vec![ValueInfo::new("x", &ValueType::fixed(DType::F32, &[1, 2, 4, 4]))],
        outputs: vec![ValueInfo::new("y", &ValueType::fixed(DType::F32, &[1, 3]))],
        ..Graph::default()
    };
    tenon_model::Model::from_graph(graph, 17).unwrap().proto().clone()
}

/// The network, and the same with every other way to store a tensor and to nest a graph.
fn file_seeds() -> Vec<Vec<u8>> {
    let mut model = network();
    let graph = model.graph.as_mut().unwrap();
    let vector = |name: &str, dtype: DType| TensorProto {
        name: name.into(),
        dims: vec![2],
        data_type: dtype.onnx_code(),
        ..TensorProto::default()
    };
    let external_data = [("location", "data"), ("offset", "8"), ("length", "8")]
        .map(|(key, value)| Entry { key: key.into(), value: value.into() });
    graph.initializers = vec![
        TensorProto {
            external_data: external_data.into(),
            data_location: Some(1),
            ..vector("k", DType::F32)
        },
        TensorProto { int32_data: vec![0x21], ..vector("b", DType::I4) },
        TensorProto { string_data: vec!["a".into(), "".into()], ..vector("s", DType::String) },
    ];
    graph.sparse_initializers = vec![SparseTensorProto {
        values: Some(TensorProto { double_data: vec![1.0, 2.0], ..vector("w", DType::F64) }),
        indices: Some(TensorProto { int64_data: vec![0, 5], ..vector("", DType::I64) }),
        dims: vec![3, 8],
    }];
    let (nodes, outputs) = (graph.nodes.split_off(3), graph.outputs.clone());
    let branch = Graph { nodes: vec![Node::new("Head", &["p", "w"], &["y"])], outputs, ..Graph::default() };
    graph.nodes.push(
        Node::new("If", &["b"], &["y"]).with("then_branch", branch.clone()).with("else_branch", branch),
    );
    let (inputs, outputs) = (vec!["p".into(), "w".into()], vec!["y".into()]);
    model.functions = vec![Function { name: "Head".into(), inputs, outputs, nodes, ..Function::default() }];
    vec![network().encode_to_vec(), model.encode_to_vec()]
}

fn round_trip(input: &[u8], folder: &Path) -> Result<()> {
    write(folder, "data", &[1; 16]);
    let model = Model::load(write(folder, "model.onnx", input))?;
    let bytes = model.to_bytes()?;
    assert!(Model::from_bytes(&bytes).unwrap().to_bytes()? == bytes, "saving and loading changed the model");
    attempt(model.nodes());
    attempt(model.parameters());
    model.constants().map(drop)
}

/// The model with the first `count` inputs to be fed, and their feeds. The other inputs become constants.
fn opened(model: &tenon_model::Model, count: usize) -> Result<(Model, Feeds)> {
    let mut proto = model.proto().clone();
    let (graph, mut feeds) = (proto.graph.get_or_insert_default(), Vec::new());
    for input in std::mem::take(&mut graph.inputs) {
        match graph.initializers.iter().position(|stored| stored.name == input.name) {
            Some(_) if feeds.len() >= count => continue,
            Some(at) => feeds.push((input.name.clone(), graph.initializers.remove(at).to_tensor()?)),
            None => feeds.extend(made_up(&input.ty()).ok().map(|feed| (input.name.clone(), feed))),
        }
        graph.inputs.push(input);
    }
    Ok((Model::from_bytes(&proto.encode_to_vec())?, feeds))
}

fn made_up(ty: &ValueType) -> Result<Tensor> {
    let ValueType::Tensor { dtype, shape: Some(dims) } = ty else { return noise(DType::F32, &[2]) };
    noise(
        *dtype,
        &dims.iter().map(|dim| if let Dim::Fixed(size) = dim { *size } else { 2 }).collect::<Vec<_>>(),
    )
}

fn run(model: &Model, feeds: &Feeds) -> Result<Vec<Data>> {
    let mut options = SessionOptions::default();
    options.threads = Some(1);
    Session::with_options(model, &options)?.run(tenon::Feeds::from_iter(feeds.clone()))
}

pub(super) fn run_on_noise(model: &Model) -> Result<()> {
    let feeds = model.inputs().into_iter().map(|input| Ok((input.name, made_up(&input.ty)?)));
    run(model, &feeds.collect::<Result<_>>()?).map(drop)
}

fn use_model(input: &[u8], folder: &Path) -> Result<()> {
    let whole = tenon_model::Model::from_bytes(input)?;
    // Constants fold, and feeds go through the kernels.
    for count in [0, usize::MAX] {
        attempt(opened(&whole, count).and_then(|(model, feeds)| run(&model, &feeds)));
    }
    let (model, feeds) = opened(&whole, 1)?;
    attempt(model.summary().map(|summary| summary.to_string()));
    for edited in [model.simplify(), model.with_opset(23), model.replace_head(3)] {
        attempt(edited.and_then(|edited| run(&edited, &feeds)));
    }
    let mut options = ExportOptions::default();
    (options.check, options.samples, options.threads) = (false, Some(1), Some(1));
    attempt(tenon::export_c(&model, folder, &options, |_| Ok(())));

    let outputs = model.outputs().into_iter().map(|port| port.name).zip(run(&model, &feeds)?);
    let outputs = outputs.filter_map(|(name, data)| Some((name, data.tensor().ok()?.clone())));
    let mut from = Backward::default();
    from.output_gradients = outputs.filter(|(_, output)| output.dtype().is_float()).collect();
    attempt(differentiate(&whole, &from.output_gradients));
    attempt(train(&model, feeds, &from));
    Ok(())
}

fn differentiate(whole: &tenon_model::Model, output_gradients: &Feeds) -> Result<()> {
    let (model, feeds) = opened(whole, usize::MAX)?;
    let wrt: Vec<_> =
        feeds.iter().filter(|(_, feed)| feed.dtype().is_float()).map(|(name, _)| name).collect();
    tenon::gradients(&model, tenon::Feeds::from_iter(feeds.clone()), output_gradients, &wrt).map(drop)
}

fn train(model: &Model, feeds: Feeds, from: &Backward) -> Result<()> {
    let mut options = TrainerOptions::default();
    options.threads = Some(1);
    let mut trainer = Trainer::new(model, &options)?;
    trainer.forward(tenon::Feeds::from_iter(feeds))?;
    trainer.backward(from)?;
    trainer.update()?;
    trainer.model().map(drop)
}
