//! Makes what `tenon demo` embeds: a small model trained on six classes of Fashion-MNIST, and pictures of the
//! other four.
//!
//! ```sh
//! cargo run --release -p tenon --example make_demo -- /usr/share/datasets/fashion-mnist crates/tenon-cli/demo
//! ```

use std::io::Write;
use std::path::PathBuf;

use tenon::data::{Dataset, Loader, LoaderOptions, Preprocess, Preset};
use tenon::{DType, Dim, Event, FinetuneOptions, Model, Result, Tensor, ValueType};
use tenon_model::{Graph, Node, TensorProto, ValueInfo};
use tenon_tensor::file::write_atomically;
use tenon_tensor::{Rng, bail};

const SIDE: usize = 28;

/// Fashion-MNIST's labels, with names.
const SEEN: [(usize, &str); 6] =
    [(0, "t-shirt"), (1, "trousers"), (2, "pullover"), (5, "sandal"), (6, "shirt"), (9, "ankle boot")];

/// Bag, coat, dress and sneaker: the order in which the demo reads them.
const UNSEEN: [usize; 4] = [8, 4, 3, 7];

/// How many pictures of each class the demo trains on, and tests on.
const DEMO_COUNTS: [usize; 2] = [80, 40];

/// The channels and the stride of each convolution.
const LAYERS: [(usize, i64); 4] = [(16, 1), (32, 2), (32, 1), (64, 2)];

fn main() -> Result<()> {
    let arguments: Vec<PathBuf> = std::env::args_os().skip(1).map(PathBuf::from).collect();
    let [source, out] = &arguments[..] else {
        bail!(Input, "expected Fashion-MNIST's folder, and a folder to write to")
    };
    let splits = Dataset::open(source)?;
    let parts = [by_class(splits.for_training()?)?, by_class(splits.for_evaluation()?)?];
    write_atomically(&out.join("pictures.bin"), |file| {
        let pixels = parts
            .iter()
            .zip(DEMO_COUNTS)
            .flat_map(|(part, count)| UNSEEN.map(|class| &part[class][..count * SIDE * SIDE]));
        pixels.into_iter().try_for_each(|pixels| file.write_all(pixels))
    })?;

    let mut options = FinetuneOptions::default();
    (options.epochs, options.lr, options.batch_size) = (Some(3), Some(5e-3), Some(64));
    let trained = tenon::finetune(&untrained()?, seen(&parts[0])?, &options, |event| {
        if let Event::Epoch(epoch) = event {
            println!("{}", epoch.to_json());
        }
        Ok(())
    })?;
    trained.model.fold_batch_norm()?.save(out.join("pretrained.onnx"))
}

fn preprocess(preset: Preset) -> Preprocess {
    Preprocess { channels: 1, ..Preprocess::new((SIDE, SIDE), preset) }
}

/// The pixels of each class, one picture after another.
fn by_class(dataset: Dataset) -> Result<Vec<Vec<u8>>> {
    let mut classes = vec![Vec::new(); dataset.classes().len()];
    let options = LoaderOptions {
        preprocess: Some(preprocess(Preset::Raw)),
        batch_size: 1000,
        ..LoaderOptions::default()
    };
    for batch in Loader::new(dataset, options)?.epoch(0)? {
        let batch = batch?;
        let pixels = batch.inputs[0].1.cast(DType::U8)?;
        for (picture, label) in pixels.bytes().chunks(SIDE * SIDE).zip(batch.targets.to_vec::<usize>()?) {
            classes[label].extend(picture);
        }
    }
    Ok(classes)
}

fn seen(classes: &[Vec<u8>]) -> Result<Dataset> {
    let names =
        SEEN.iter().flat_map(|&(class, name)| vec![name.to_owned(); classes[class].len() / (SIDE * SIDE)]);
    let names: Vec<_> = names.collect();
    let pixels = SEEN.iter().flat_map(|&(class, _)| &classes[class]).map(|&level| f32::from(level) / 255.0);
    let pixels = Tensor::from_numbers(DType::F32, &[names.len(), 1, SIDE, SIDE], pixels)?;
    Dataset::from_arrays(vec![("picture".into(), pixels)], Tensor::from_strings(&[names.len()], names)?)
}

/// Convolutions with random weights, a global pool and a head. Fine-tuning gives it batch norm.
fn untrained() -> Result<Model> {
    let (mut graph, mut rng) = (Graph::default(), Rng::new(&[0]));
    let mut layer = |op: &str, name: &str, input: &str, shape: &[usize]| -> Result<Node> {
        let (len, parts) =
            (shape.iter().product::<usize>(), [format!("{name}.weight"), format!("{name}.bias")]);
        let deviation = (2.0 * shape[0] as f64 / len as f64).sqrt();
        let weight = Tensor::from_numbers(DType::F32, shape, (0..len).map(|_| rng.normal() * deviation))?;
        graph.initializers.push(TensorProto::from_tensor(&parts[0], &weight));
        graph
            .initializers
            .push(TensorProto::from_tensor(&parts[1], &Tensor::zeros(DType::F32, &shape[..1])?));
        Ok(Node { name: name.into(), ..Node::new(op, &[input, &parts[0], &parts[1]], &[name]) })
    };
    let (mut nodes, mut value, mut channels) = (Vec::new(), "picture".to_owned(), 1);
    for (number, (filters, stride)) in (1..).zip(LAYERS) {
        let (conv, relu) = (format!("conv{number}"), format!("relu{number}"));
        nodes.push(
            layer("Conv", &conv, &value, &[filters, channels, 3, 3])?
                .with("pads", [1; 4])
                .with("strides", [stride; 2]),
        );
        nodes.push(Node::new("Relu", &[&conv], &[&relu]));
        (value, channels) = (relu, filters);
    }
    nodes.push(Node::new("GlobalAveragePool", &[&value], &["pool"]));
    nodes.push(Node::new("Flatten", &["pool"], &["features"]));
    nodes.push(layer("Gemm", "scores", "features", &[SEEN.len(), channels])?.with("transB", 1));

    let batched = |name: &str, sample: &[usize]| {
        let dims = [Dim::Named("batch".into())].into_iter().chain(sample.iter().copied().map(Dim::Fixed));
        vec![ValueInfo::new(name, &ValueType::Tensor { dtype: DType::F32, shape: Some(dims.collect()) })]
    };
    let (inputs, outputs) = (batched("picture", &[1, SIDE, SIDE]), batched("scores", &[SEEN.len()]));
    let model = tenon_model::Model::from_graph(Graph { nodes, inputs, outputs, ..graph }, 17)?;
    Model::from_bytes(&model.with_metadata(preprocess(Preset::Unit).to_metadata()).to_bytes()?)
}
