//! Cuts a graph into what runs once and what runs for each token.

use std::collections::{BTreeSet, HashMap, HashSet};

use tenon_model::{Dim, Graph, Model, Names, Node, ValueInfo, ValueType};
use tenon_tensor::{DType, Result, Tensor, TensorType, bail, ensure};

use crate::edit::computed_values;
use crate::feeds::unknown_name;
use crate::survey::Shapes;

pub(super) struct Split {
    pub(super) tokens: String,
    pub(super) dtype: DType,
    /// A model with just the inputs that the caller feeds.
    pub(super) given: Model,
    pub(super) encoder: Option<Model>,
    /// Its outputs are the scores, and then the next value of each state.
    pub(super) step: Model,
    pub(super) states: Vec<State>,
    /// The axis of each of the step's inputs that runs along the batch, for those that have one.
    pub(super) batch_axes: HashMap<String, usize>,
}

/// One state of one recurrent node.
pub(super) struct State {
    pub(super) name: String,
    /// Its type, with 1 for the batch.
    pub(super) ty: TensorType,
}

/// Pairs of a state's name and the value that it starts from.
type Starts = Vec<(String, String)>;

impl Split {
    pub(super) fn new(model: &Model, tokens: &str, with_states: bool) -> Result<Self> {
        let inputs = model.inputs();
        let Some(port) = inputs.iter().find(|input| input.name == tokens) else {
            return Err(unknown_name("input", tokens, inputs.iter().map(|input| input.name.as_str())));
        };
        let (dtype, batch) = match port.ty() {
            ValueType::Tensor { dtype, shape: Some(dims) }
                if dims.len() == 2 && !matches!(dims[1], Dim::Fixed(_)) =>
            {
                (dtype, dims[0].clone())
            }
            ty => {
                bail!(Shape, "the tokens `{tokens}` are {ty}"; "a decoder's are [batch, time], with a free length")
            }
        };
        let (shapes, mut proto) = (Shapes::of(model)?, model.proto().clone());
        let graph = proto.graph.get_or_insert_default();
        graph.outputs.truncate(1);
        let scores =
            graph.outputs.first().map(|output| shapes.ty(&output.name)).unwrap_or(ValueType::Unknown);
        let has_words = matches!(&scores, ValueType::Tensor { shape: Some(dims), .. } if dims.len() == 3);
        ensure!(has_words, Shape, "the model's first output is {scores}"; "a decoder's is [batch, time, words]");

        let stepwise = after(model.graph(), tokens);
        let (states, starts) =
            if with_states { expose_states(graph, &stepwise, &shapes, &batch)? } else { Default::default() };
        // Shapes are measured again by the step, where a search may have changed the batch.
        let computed = computed_values(model);
        let is_context = |name: &str| computed.contains(name) && !stepwise.contains(name);
        let context: Vec<_> =
            frontier(graph, is_context).into_iter().map(|name| (name.clone(), shapes.ty(&name))).collect();
        let is_input = |name: &String| inputs.iter().any(|input| input.name == *name);
        let (fed, made): (Vec<_>, Vec<_>) = context.iter().cloned().partition(|(name, _)| is_input(name));

        let step = detached(Model::from_proto(proto)?, &made)?;
        let encoder = encoder(model, &made, &starts, &shapes)?;
        let mut wanted: Vec<_> = encoder
            .iter()
            .flat_map(Model::inputs)
            .map(|input| &input.name)
            .chain(fed.iter().map(|(name, _)| name))
            .collect();
        wanted.retain(|name| *name != tokens);
        let given = Graph {
            inputs: inputs
                .iter()
                .filter(|input| wanted.contains(&&input.name))
                .map(|&input| input.clone())
                .collect(),
            ..Graph::default()
        };
        let batch_axis = |input: &ValueInfo| match input.ty() {
            ValueType::Tensor { shape: Some(dims), .. } => {
                Some((input.name.clone(), dims.iter().position(|dim| *dim == batch)?))
            }
            _ => None,
        };
        let batch_axes = step.inputs().into_iter().filter_map(batch_axis).collect();
        Ok(Self {
            tokens: tokens.into(),
            dtype,
            given: Model::from_graph(given, 17)?,
            encoder,
            step,
            states,
            batch_axes,
        })
    }
}

/// `model` with `inputs` fed rather than computed. Unlike a cut, it may keep the inputs that they came from.
fn detached(model: Model, inputs: &[(String, ValueType)]) -> Result<Model> {
    let mut proto = model.proto().clone();
    let graph = proto.graph.get_or_insert_default();
    let outputs = graph.nodes.iter_mut().flat_map(|node| &mut node.outputs);
    outputs.filter(|output| inputs.iter().any(|(name, _)| name == *output)).for_each(String::clear);
    graph.nodes.retain(|node| node.outputs.iter().any(|output| !output.is_empty()));
    graph.inputs.extend(inputs.iter().map(|(name, ty)| ValueInfo::new(name, ty)));
    graph.value_info.clear();
    Model::from_proto(proto)?.cut(&[], &[])
}

/// The part that makes the context, and the first value of each state that doesn't start at zero.
fn encoder(
    model: &Model,
    context: &[(String, ValueType)],
    starts: &Starts,
    shapes: &Shapes,
) -> Result<Option<Model>> {
    let mut proto = model.proto().clone();
    let graph = proto.graph.get_or_insert_default();
    graph.nodes.extend(starts.iter().map(|(state, start)| Node::new("Identity", &[start], &[state])));
    let outputs: Vec<_> = context
        .iter()
        .cloned()
        .chain(starts.iter().map(|(state, start)| (state.clone(), shapes.ty(start))))
        .collect();
    (!outputs.is_empty()).then(|| Model::from_proto(proto)?.cut(&[], &outputs)).transpose()
}

/// `root` and the values that depend on it, if only on its shape.
fn after<'a>(graph: &'a Graph, root: &'a str) -> HashSet<&'a str> {
    let mut reached = HashSet::from([root]);
    for node in &graph.nodes {
        if node.reads().into_iter().any(|name| reached.contains(name)) {
            reached.extend(node.outputs.iter().map(String::as_str).filter(|name| !name.is_empty()));
        }
    }
    reached
}

/// The values where `stops` holds that a walk back from the outputs meets first.
fn frontier(graph: &Graph, stops: impl Fn(&str) -> bool) -> BTreeSet<String> {
    let mut needed: HashSet<&str> = graph.outputs.iter().map(|output| output.name.as_str()).collect();
    for node in graph.nodes.iter().rev() {
        if node.outputs.iter().any(|output| needed.contains(output.as_str()) && !stops(output)) {
            needed.extend(node.reads());
        }
    }
    needed.into_iter().filter(|name| stops(name)).map(String::from).collect()
}

/// Makes the state of each recurrent node that follows the tokens an input and an output.
///
/// It also gives the values that states start from, by the state's name, unless they are plain zeros.
fn expose_states(
    graph: &mut Graph,
    stepwise: &HashSet<&str>,
    shapes: &Shapes,
    batch: &Dim,
) -> Result<(Vec<State>, Starts)> {
    let (mut states, mut starts) = (Vec::new(), Vec::new());
    let mut names = Names::new(graph);
    for index in 0..graph.nodes.len() {
        let node = graph.nodes[index].clone();
        let count = match node.op_type.as_str() {
            _ if node.inputs.first().is_none_or(|input| !stepwise.contains(input.as_str())) => 0,
            "RNN" | "GRU" => 1,
            "LSTM" => 2,
            _ => 0,
        };
        for slot in 0..count {
            let Some(ValueType::Tensor { dtype, shape: Some(weight) }) =
                node.inputs.get(2).map(|name| shapes.ty(name))
            else {
                continue;
            };
            let [Dim::Fixed(directions), _, Dim::Fixed(units)] = weight[..] else { continue };
            let (mut dims, mut shape) =
                (vec![Dim::Fixed(directions), batch.clone(), Dim::Fixed(units)], vec![directions, 1, units]);
            if is_batch_first(&node) {
                dims.swap(0, 1);
                shape.swap(0, 1);
            }
            let [state, next] =
                ["state", "next_state"].map(|prefix| names.fresh(&format!("{prefix}_{}", states.len())));
            let start = expose(graph, index, slot, &state, &next, &mut names)?;
            let ty = ValueType::Tensor { dtype, shape: Some(dims) };
            graph.inputs.push(ValueInfo::new(&state, &ty));
            graph.outputs.push(ValueInfo::new(&next, &ty));
            starts.extend((!is_zeros(graph, &start)).then(|| (state.clone(), start)));
            states.push(State { name: state, ty: TensorType::new(dtype, shape) });
        }
    }
    Ok((states, starts))
}

/// Feeds one state of a node from `state` and gives its last value as `next`. It returns the old first value.
fn expose(
    graph: &mut Graph,
    index: usize,
    slot: usize,
    state: &str,
    next: &str,
    names: &mut Names,
) -> Result<String> {
    const FIRST_STATE: usize = 5;
    let node = &mut graph.nodes[index];
    node.inputs.resize(node.inputs.len().max(FIRST_STATE + slot + 1), String::new());
    node.outputs.resize(node.outputs.len().max(slot + 2), String::new());
    if node.outputs[slot + 1].is_empty() {
        node.outputs[slot + 1] = names.fresh("last_state");
    }
    let start = std::mem::replace(&mut node.inputs[FIRST_STATE + slot], state.into());
    let (last, lengths) = (node.outputs[slot + 1].clone(), node.inputs[FIRST_STATE - 1].clone());
    if lengths.is_empty() {
        graph.nodes.push(Node::new("Identity", &[&last], &[next]));
        return Ok(start);
    }
    // A step that a mask skips has length zero. Its state stays, and its output is the first state, which a
    // masked layer joins to the node's outputs.
    let per_sample: &[i64] = if is_batch_first(node) { &[-1, 1, 1] } else { &[-1, 1] };
    for join in graph.nodes[index..].iter_mut().filter(|node| node.op_type == "Concat") {
        join.inputs
            .iter_mut()
            .take(1)
            .filter(|input| **input == start)
            .for_each(|input| *input = state.into());
    }
    let [shape, counts, has_steps] = ["shape", "counts", "has_steps"].map(|name| names.fresh(name));
    graph.nodes.extend([
        Node::new("Constant", &[], &[&shape]).with("value", &Tensor::new(&[per_sample.len()], per_sample)?),
        Node::new("Reshape", &[&lengths, &shape], &[&counts]),
        Node::new("Cast", &[&counts], &[&has_steps]).with("to", i64::from(DType::Bool.onnx_code())),
        Node::new("Where", &[&has_steps, &last, state], &[next]),
    ]);
    Ok(start)
}

fn is_batch_first(node: &Node) -> bool {
    node.attribute("layout").is_some_and(|layout| layout.i == Some(1))
}

fn is_zeros(graph: &Graph, name: &str) -> bool {
    let is_zero = |node: &Node| {
        let value = node
            .attribute("value")
            .and_then(|value| value.t.as_ref())
            .and_then(|value| value.to_tensor().ok());
        node.op_type == "ConstantOfShape"
            && value.is_none_or(|value| value.bytes().iter().all(|&byte| byte == 0))
    };
    name.is_empty()
        || graph
            .nodes
            .iter()
            .any(|node| node.outputs.first().is_some_and(|output| output == name) && is_zero(node))
}
