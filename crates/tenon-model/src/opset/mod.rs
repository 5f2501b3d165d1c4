//! Raising the version of the standard operators, without changing what a model computes.

mod changes;
mod legacy;
mod resize;
mod scope;
mod step;

use std::collections::HashSet;

use tenon_tensor::{Context, Result, ensure};

use self::scope::Scope;
use self::step::Step;
use crate::names::Names;
use crate::node::is_standard;
use crate::proto::{Attribute, Function, Graph, Node, Opset, TensorProto, attribute_kind};
use crate::{Model, ValueType};

/// The latest version whose changes are known.
const LATEST: i64 = 29;

/// The oldest file format that allows `opset`, and initializers that are not inputs.
pub(crate) fn ir_version(opset: i64) -> i64 {
    match opset {
        ..=9 => 4,
        10 => 5,
        11 => 6,
        12..=14 => 7,
        15..=18 => 8,
        19..=20 => 9,
        21..=22 => 10,
        23 => 11,
        24 => 12,
        25..=27 => 13,
        _ => 14,
    }
}

impl Model {
    /// The same model in a later version of the standard operators.
    ///
    /// `types` gives the type of a value of the main graph. It is asked only where a rule needs one.
    pub fn with_opset(&self, version: i64, types: &dyn Fn(&str) -> ValueType) -> Result<Self> {
        let from = self.opset("").unwrap_or(1);
        if self.opset("") == Some(version) {
            return Ok(self.clone());
        }
        ensure!(version >= from, Input, "the model's opset is {from}, and can't be lowered to {version}";
            "ask for {from} or later, or export the model again");
        ensure!(version <= LATEST, Input, "Tenon doesn't know opset {version}"; "ask for {LATEST} or earlier");
        ensure!(self.proto().training_info.is_empty(), Unsupported,
            "the model holds training graphs, which Tenon can't upgrade"; "export it for inference");

        let mut proto = self.proto().clone();
        let mut upgrade = Upgrade::new(self, self.graph(), from, version);
        proto.graph = Some(upgrade.graph(self.graph(), Scope::main(self.graph(), types))?);
        for function in &mut proto.functions {
            upgrade_function(self, function, version).at(|| format!("function `{}`", function.name))?;
        }
        set_version(&mut proto.opsets, version);
        proto.ir_version = proto.ir_version.max(ir_version(version));
        Self::from_proto(proto)
    }
}

fn upgrade_function(model: &Model, function: &mut Function, to: i64) -> Result<()> {
    let own = function.opsets.iter().rfind(|opset| is_standard(&opset.domain)).map(|opset| opset.version);
    let from = own.or(model.opset("")).unwrap_or(1);
    if from >= to {
        return Ok(());
    }
    let declare = |name: &String| crate::ValueInfo::new(name, &ValueType::Unknown);
    let body = Graph {
        nodes: function.nodes.clone(),
        inputs: function.inputs.iter().map(declare).collect(),
        outputs: function.outputs.iter().map(declare).collect(),
        value_info: function.value_info.clone(),
        ..Graph::default()
    };
    let mut upgrade =
        Upgrade { arguments: always_given(model, function), ..Upgrade::new(model, &body, from, to) };
    let body = upgrade.graph(&body, Scope::new(&body, None))?;
    // A function has no initializers.
    let constant = |tensor: TensorProto| {
        let node = Node::new("Constant", &[], &[&tensor.name]);
        node.with(
            "value",
            Attribute { kind: attribute_kind::TENSOR, t: Some(tensor), ..Attribute::default() },
        )
    };
    function.nodes = body.initializers.into_iter().map(constant).chain(body.nodes).collect();
    function.value_info = body.value_info;
    if !function.opsets.is_empty() {
        set_version(&mut function.opsets, to);
    }
    Ok(())
}

/// The attributes of `function` that have a value in every call.
fn always_given(model: &Model, function: &Function) -> HashSet<String> {
    let bodies = model.functions().iter().flat_map(|function| &function.nodes);
    let graphs = bodies.clone().flat_map(Node::subgraphs).chain([model.graph()]).flat_map(Graph::with_nested);
    let calls: Vec<&Node> =
        graphs.flat_map(|graph| &graph.nodes).chain(bodies).filter(|node| node.calls(function)).collect();
    let given = function
        .attribute_names
        .iter()
        .filter(|name| calls.iter().all(|call| call.attribute(name).is_some()));
    given.chain(function.attributes.iter().map(|attribute| &attribute.name)).cloned().collect()
}

fn set_version(opsets: &mut Vec<Opset>, version: i64) {
    if !opsets.iter().any(|opset| is_standard(&opset.domain)) {
        opsets.push(Opset::default());
    }
    opsets.iter_mut().filter(|opset| is_standard(&opset.domain)).for_each(|opset| opset.version = version);
}

/// The upgrade of the main graph or of one function, with their subgraphs.
struct Upgrade<'a> {
    model: &'a Model,
    from: i64,
    to: i64,
    names: Names,
    /// Every name that a node reads or a graph returns.
    used: HashSet<&'a str>,
    /// The function's attributes that every call sets.
    arguments: HashSet<String>,
}

impl<'a> Upgrade<'a> {
    fn new(model: &'a Model, graph: &'a Graph, from: i64, to: i64) -> Self {
        let used = graph.with_nested().into_iter().flat_map(|graph| {
            let read = graph.nodes.iter().flat_map(|node| &node.inputs);
            read.chain(graph.outputs.iter().map(|output| &output.name)).map(String::as_str)
        });
        Self { model, from, to, names: Names::new(graph), used: used.collect(), arguments: HashSet::new() }
    }

    fn graph(&mut self, old: &Graph, scope: Scope) -> Result<Graph> {
        let mut new = old.clone();
        for mut node in std::mem::take(&mut new.nodes) {
            tidy_attributes(&mut node, self.to);
            let label = node.label();
            for graph in node.subgraphs_mut() {
                *graph = self.graph(graph, Scope::new(graph, Some(&scope))).at(|| &label)?;
            }
            self.node(node, self.from, &scope, &mut new).at(|| &label)?;
        }
        if self.model.proto().ir_version < 4 {
            let stored: HashSet<&str> = old.initializer_names().collect();
            new.inputs.retain(|input| !stored.contains(input.name.as_str()));
        }
        let kept: HashSet<String> = new.defined().map(String::from).collect();
        let dropped: HashSet<&str> = old.defined().filter(|name| !kept.contains(*name)).collect();
        new.value_info.retain(|info| !dropped.contains(info.name.as_str()));
        Ok(new)
    }

    /// Adds to `graph` what `node`, which is written for opset `version`, becomes.
    fn node(&mut self, node: Node, version: i64, scope: &Scope, graph: &mut Graph) -> Result<()> {
        let is_call = self.model.functions().iter().any(|function| node.calls(function));
        let Some((since, rule)) = changes::next(node.standard_op(), version, self.to).filter(|_| !is_call)
        else {
            graph.nodes.push(node);
            return Ok(());
        };
        let mut step = Step::new(node, self, scope, graph);
        rule(&mut step).map_err(|error| {
            error.at(format!("it changed in opset {since}")).or_help(format!(
                "ask for opset {} or earlier, or export the model again with a later one",
                since - 1
            ))
        })?;
        step.finish().into_iter().try_for_each(|node| self.node(node, since, scope, graph))
    }
}

/// Drops a hint that opset 6 retired, and says which field each attribute uses, as the oldest files don't.
fn tidy_attributes(node: &mut Node, to: i64) {
    use attribute_kind::*;
    if to >= 6 && node.is_standard() {
        node.attributes.retain(|attribute| attribute.name != "consumed_inputs");
    }
    for attribute in node.attributes.iter_mut().filter(|attribute| attribute.kind == 0) {
        let fields = [
            (FLOAT, attribute.f.is_some()),
            (INT, attribute.i.is_some()),
            (STRING, attribute.s.is_some()),
            (TENSOR, attribute.t.is_some()),
            (GRAPH, attribute.g.is_some()),
            (FLOATS, !attribute.floats.is_empty()),
            (STRINGS, !attribute.strings.is_empty()),
        ];
        attribute.kind = fields.into_iter().find(|&(_, is_used)| is_used).map_or(INTS, |(kind, _)| kind);
    }
}
