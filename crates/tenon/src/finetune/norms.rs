//! Which layers get batch norm on the new data's statistics.

use std::collections::{HashMap, HashSet};

use tenon_model::{ChannelStats, Model, Node};
use tenon_tensor::{Result, TensorType};

use crate::Task;
use crate::intake::Intake;
use crate::survey::Survey;
use crate::task::Goal;
use crate::trainer::select::Selection;

/// Below this batch size, a batch's statistics are too noisy to normalise by.
pub(super) const MIN_BATCH: usize = 8;

/// The values whose statistics are measured, with their channels.
#[derive(Default)]
pub(super) struct Norms {
    /// The results of convolutions that get a batch norm back.
    pub(super) restored: Vec<(String, usize)>,
    /// The inputs of the file's own batch norms.
    pub(super) rebased: Vec<(String, usize)>,
    /// Whether any will normalise by the batch.
    pub(super) are_live: bool,
}

impl Norms {
    pub(super) fn choose(intake: &Intake, selection: &Selection, untrained: &Untrained) -> Result<Self> {
        let model = &intake.model;
        let types = Survey::of(model, &intake.example)?.types;
        let sized = |name: String| Some(*types.get(&name)?.shape.get(1)?).map(|channels| (name, channels));
        let nodes = &model.graph().nodes;
        let is_live = |input: &String| {
            let mut norms = nodes
                .iter()
                .filter(|node| node.op_type == "BatchNormalization" && node.inputs.first() == Some(input));
            norms.all(|norm| norm.inputs.get(3).is_some_and(|mean| selection.statistics.contains(mean)))
        };
        let mut rebased: Vec<_> =
            model.batch_norm_inputs().into_iter().filter(is_live).filter_map(sized).collect();
        let are_live = !rebased.is_empty();
        rebased.retain(|(name, _)| !untrained.contains_key(name));
        if has_other_norms(nodes) {
            return Ok(Self { restored: Vec::new(), rebased, are_live });
        }
        let mut folded = model.folded_convolutions();
        // A convolution on a single position, with maps after it, is a gate: those never had batch norm.
        let is_map = |name: &String| {
            types.get(name).is_some_and(|ty: &TensorType| ty.shape.iter().skip(2).any(|&side| side > 1))
        };
        let last_map =
            nodes.iter().rposition(|node| node.op_type == "Conv" && node.outputs.iter().any(is_map));
        let early: HashSet<&String> =
            nodes[..last_map.unwrap_or(0)].iter().flat_map(|node| &node.outputs).collect();
        let makers = makers(nodes);
        let frozen: HashSet<&str> = selection.frozen.iter().map(|parameter| &*parameter.name).collect();
        folded.retain(|name| {
            (is_map(name) || !early.contains(name))
                && kernel_of(name, &makers).is_none_or(|kernel| !frozen.contains(kernel))
        });
        let restored: Vec<_> = folded.into_iter().filter_map(sized).collect();
        Ok(Self { are_live: are_live || !restored.is_empty(), restored, rebased })
    }

    pub(super) fn names(&self) -> Vec<String> {
        self.restored.iter().chain(&self.rebased).map(|(name, _)| name.clone()).collect()
    }

    /// Statistics that give the model its final structure, for planning.
    pub(super) fn placeholders(&self) -> HashMap<String, ChannelStats> {
        let stats =
            |channels: usize| ChannelStats { mean: vec![0.0; channels], variance: vec![1.0; channels] };
        self.restored.iter().map(|(name, channels)| (name.clone(), stats(*channels))).collect()
    }
}

/// The kernels of convolutions that have never been trained, by their results.
pub(super) type Untrained = HashMap<String, String>;

/// Those of a decoder that was grafted on, whose batch norms have yet to see any data. They have nothing to preserve.
///
/// A head that is fitted first relies on every layer as it is, so only maps have any.
pub(super) fn untrained(model: &Model, goal: &Goal) -> Untrained {
    let (nodes, makers) = (&model.graph().nodes, makers(&model.graph().nodes));
    let is_all = |name: Option<&String>, value: f32| {
        let numbers = name.and_then(|name| model.weight(name).ok()?.to_vec::<f32>().ok());
        numbers.is_some_and(|numbers| numbers.iter().all(|&number| number == value))
    };
    let norms =
        nodes.iter().filter(|node| goal.task() == Task::Segment && node.op_type == "BatchNormalization");
    let blank = norms.filter(|norm| is_all(norm.inputs.get(3), 0.0) && is_all(norm.inputs.get(4), 1.0));
    blank
        .filter_map(|norm| Some((norm.inputs[0].clone(), kernel_of(&norm.inputs[0], &makers)?.into())))
        .collect()
}

fn makers(nodes: &[Node]) -> HashMap<&str, &Node> {
    nodes.iter().flat_map(|node| node.outputs.iter().map(move |name| (&**name, node))).collect()
}

/// Whether it normalises each sample by itself, as transformers do. Its convolutions then had no batch norm.
fn has_other_norms(nodes: &[Node]) -> bool {
    let has = |op: &str| nodes.iter().any(|node| node.op_type.ends_with(op));
    ["LayerNormalization", "RMSNormalization", "GroupNormalization", "InstanceNormalization"]
        .into_iter()
        .any(has)
        || has("ReduceMean") && has("Sqrt")
}

/// The stored kernel of the convolution that makes `result`, perhaps through the addition of a bias.
fn kernel_of<'a>(result: &str, makers: &HashMap<&str, &'a Node>) -> Option<&'a str> {
    let last = *makers.get(result)?;
    let before = last.inputs.iter().filter_map(|input| makers.get(&**input).copied());
    let mut kernel = [last].into_iter().chain(before).find(|node| node.op_type == "Conv")?.inputs.get(1)?;
    while let Some(source) = makers.get(&**kernel).and_then(|node| node.inputs.first()) {
        kernel = source;
    }
    Some(kernel)
}

/// `model` with running statistics that keep up over a run of `steps`.
///
/// Keras's momentum of 0.99 would leave them hundreds of steps behind the weights.
pub(super) fn with_momentum(model: &Model, steps: usize) -> Result<Model> {
    let (mut proto, momentum) = (model.proto().clone(), (1.0 - 6.0 / steps as f32).clamp(0.5, 0.9));
    let nodes = proto.graph.iter_mut().flat_map(|graph| &mut graph.nodes);
    nodes
        .filter(|node| node.is_standard() && node.op_type == "BatchNormalization")
        .for_each(|node| node.set("momentum", momentum));
    Model::from_proto(proto)
}
