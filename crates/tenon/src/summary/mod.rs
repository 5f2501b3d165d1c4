//! All that can be told of a model without running it.

mod constants;
mod display;

use std::collections::{BTreeMap, HashMap};

use tenon_lower::Item;
use tenon_model::Node;
use tenon_program::plan::{self, Needs};
use tenon_program::{Program, Source, passes};
use tenon_tensor::{ErrorKind, Result};

pub use self::constants::{Constant, Training};
use crate::edit::{computed_values, only_measures};
use crate::runtime::Runtime;
use crate::survey::{self, Contents, Partial, Shapes};
use crate::{Model, Port};

/// What [`Model::summary`] found. It prints as a report; `{:#}` leaves nothing out.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Summary {
    /// The program that wrote the file, with its version.
    pub producer: String,
    /// The version of the file format.
    pub ir_version: i64,
    /// The version of each domain's operators.
    pub opsets: Vec<(String, i64)>,
    /// The `metadata_props`.
    pub metadata: Vec<(String, String)>,
    /// What has to be fed.
    pub inputs: Vec<Port>,
    /// What it gives, with the shapes that Tenon works out.
    pub outputs: Vec<Port>,
    /// The nodes of the main graph, in running order.
    #[doc(hidden)]
    pub layers: Vec<Layer>,
    /// The stored floats, and whether training changes each.
    #[doc(hidden)]
    pub constants: Vec<Constant>,
    /// The bytes that all its stored tensors take in memory.
    pub weight_bytes: usize,
    /// The sizes of the free axes at which `flops` and `planned_bytes` were counted.
    pub sizes: Vec<(String, usize)>,
    /// The multiplications and additions of one run's products and convolutions, unless it can't run.
    pub flops: Option<f64>,
    /// The memory that one run's activations take, unless it can't run.
    pub planned_bytes: Option<usize>,
    /// The layer that scores the classes.
    #[doc(hidden)]
    pub head: Option<HeadSummary>,
    /// The operators that Tenon lacks, each with its nodes.
    pub unsupported: BTreeMap<String, Vec<String>>,
    /// What else keeps it from running, at any size that was tried.
    pub problems: Vec<String>,
    /// The free sizes that the graph holds to one value, each with the node that does.
    pub baked_in: Vec<(String, String)>,
    /// What keeps a model that runs from being exported as C, at `sizes`.
    pub export_problem: Option<String>,
}

/// One node.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Layer {
    /// Its name, which may be empty.
    pub name: String,
    /// Its operator.
    pub operator: String,
    /// What it makes.
    pub outputs: Vec<Port>,
    /// How many parameters it is the first to use.
    pub parameters: usize,
    /// Its share of [`Summary::flops`].
    pub flops: f64,
    /// Whether it only computes constants or sizes, and so costs nothing in a run.
    pub is_folded: bool,
}

/// The last dense layer or 1×1 convolution.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct HeadSummary {
    /// Its node.
    pub node: String,
    /// The value that enters it.
    pub features: String,
    /// How many features it takes.
    pub inputs: usize,
    /// How many scores it gives.
    pub classes: usize,
}

impl Model {
    /// Its layers, sizes and costs, and what Tenon can't do with it. It works on a model that can't run.
    pub fn summary(&self) -> Result<Summary> {
        let runtime = Runtime::new(self.0.clone(), Default::default())?;
        let shapes = Shapes::on(&runtime)?;
        let (proto, (probe, survey)) = (self.0.proto(), shapes.base());
        let unsupported: BTreeMap<_, Vec<_>> = (runtime.lowerer.unsupported().into_iter())
            .map(|(operator, nodes)| (operator, nodes.into_iter().map(Node::label).collect()))
            .collect();
        let is_listed = |message: &str| unsupported.values().flatten().any(|node| message.contains(node));
        let failures = survey.errors.iter().cloned().chain(probe.feeds(Contents::Blank).err());
        let failures =
            failures.filter(|error| error.kind() != ErrorKind::Unsupported || !is_listed(&error.message()));
        let mut summary = Summary {
            producer: format!("{} {}", proto.producer_name, proto.producer_version).trim().into(),
            ir_version: proto.ir_version,
            opsets: (proto.opsets.iter())
                .map(|opset| {
                    (if opset.domain.is_empty() { "ai.onnx" } else { &opset.domain }.into(), opset.version)
                })
                .collect(),
            metadata: self.metadata().map(|(key, value)| (key.into(), value.into())).collect(),
            inputs: self.inputs(),
            outputs: self.0.outputs().iter().map(|output| port(&output.name, &shapes)).collect(),
            layers: self.0.graph().nodes.iter().map(|node| Layer::new(node, &shapes)).collect(),
            constants: constants::of(&self.0, probe),
            weight_bytes: self
                .0
                .all_weights()
                .map_or(0, |all| all.values().map(|one| one.ty().byte_len()).sum()),
            sizes: probe.free.iter().map(|free| (free.label.clone(), free.size)).collect(),
            flops: None,
            planned_bytes: None,
            head: self.0.head().ok().map(|head| HeadSummary {
                node: head.label,
                features: head.features,
                inputs: head.inputs,
                classes: head.classes,
            }),
            problems: failures.map(|error| error.message()).collect(),
            baked_in: shapes.stuck.iter().map(|(label, error)| (label.clone(), error.message())).collect(),
            export_problem: None,
            unsupported,
        };
        if summary.runs() {
            summary.export_problem =
                crate::export::obstacle(&runtime.lowerer, &probe.bindings(Contents::Blank));
        }
        survey::lower(&runtime, &probe.bindings(Contents::Blank), |partial| {
            summary.count_costs(&self.0, &partial);
            Ok(())
        })?;
        summary.count_parameters(&self.0.graph().nodes);
        Ok(summary)
    }
}

fn port(name: &str, shapes: &Shapes) -> Port {
    Port { name: name.into(), ty: shapes.ty(name) }
}

impl Layer {
    fn new(node: &Node, shapes: &Shapes) -> Self {
        let outputs = node.outputs.iter().filter(|name| !name.is_empty()).map(|name| port(name, shapes));
        let (name, operator) = (node.name.clone(), node.op_type.clone());
        Self { name, operator, outputs: outputs.collect(), parameters: 0, flops: 0.0, is_folded: false }
    }
}

impl Summary {
    /// How many numbers the parameters hold.
    pub fn parameters(&self) -> usize {
        self.constants.iter().filter(|constant| constant.is_parameter()).map(Constant::elements).sum()
    }

    /// Whether Tenon can run it.
    pub fn runs(&self) -> bool {
        self.unsupported.is_empty() && self.problems.is_empty()
    }

    /// Whether Tenon can export it as C.
    pub fn exports(&self) -> bool {
        self.runs() && self.export_problem.is_none()
    }

    /// Whether Tenon can train it with nothing frozen.
    pub fn trains(&self) -> bool {
        let trainings = || self.constants.iter().map(|constant| &constant.training);
        self.runs()
            && trainings().any(|training| matches!(training, Training::Trained(_)))
            && !trainings().any(|training| matches!(training, Training::Blocked(_)))
    }

    fn count_costs(&mut self, model: &tenon_model::Model, Partial { builder, items, .. }: &Partial<'_>) {
        let computed = computed_values(model);
        let leaves = |name: &String| items.get(name).map(Item::leaves).unwrap_or_default();
        builder.with_program(|program| {
            // Nodes are lowered in order, so each owns the instructions up to the last of its results.
            let mut counted = 0;
            for (layer, node) in self.layers.iter_mut().zip(&model.graph().nodes) {
                let made: Vec<_> =
                    node.outputs.iter().flat_map(leaves).map(|value| &program.values[value.id()]).collect();
                let ends =
                    made.iter().map(|info| if let Source::Result(at) = info.source { at + 1 } else { 0 });
                let end = ends.fold(counted, usize::max);
                let live = program.instructions[counted..end].iter().filter(|one| !program.is_fixed(one));
                (layer.flops, counted) = (live.fold(0.0, |sum, one| sum + program.flops(one)), end);
                let is_computed = node.outputs.iter().any(|name| computed.contains(name.as_str()));
                layer.is_folded = !is_computed && !made.is_empty() && made.iter().all(|info| info.fixed);
            }
        });
        if self.runs() {
            let outputs: Vec<_> =
                model.outputs().iter().flat_map(|output| leaves(&output.name)).copied().collect();
            self.flops = Some(self.layers.iter().fold(0.0, |sum, layer| sum + layer.flops));
            self.planned_bytes = activation_bytes(&builder.finish(&outputs)).ok();
        }
    }

    /// Gives each parameter to the first layer that uses it, seen through those that are folded.
    fn count_parameters(&mut self, nodes: &[Node]) {
        let parameters = self.constants.iter().filter(|constant| constant.is_parameter());
        let mut waiting: HashMap<&str, usize> =
            parameters.map(|one| (one.name.as_str(), one.elements())).collect();
        for (layer, node) in self.layers.iter_mut().zip(nodes) {
            let (mut names, mut graphs) = (node.reads(), node.subgraphs().collect::<Vec<_>>());
            while let Some(graph) = graphs.pop() {
                names.extend(graph.nodes.iter().flat_map(|inner| &inner.inputs).map(String::as_str));
                graphs.extend(graph.nodes.iter().flat_map(Node::subgraphs));
            }
            let count = names
                .into_iter()
                .filter(|_| !only_measures(node))
                .filter_map(|name| waiting.remove(name))
                .sum();
            match node.outputs.first() {
                Some(output) if layer.is_folded => *waiting.entry(output).or_default() += count,
                _ => layer.parameters = count,
            }
        }
    }
}

/// Plans without choosing kernels, which would pack a copy of every weight.
fn activation_bytes(program: &Program) -> Result<usize> {
    let program = passes::optimise(program)?;
    Ok(plan::plan(&program, &vec![Needs::default(); program.instructions.len()])?.arena)
}
