//! Taking a part of a model.

use std::collections::HashSet;

use tenon_tensor::{Result, bail, ensure};

use crate::names::{Names, unknown_name};
use crate::proto::{Function, Graph, Node, ValueInfo};
use crate::surgery::Links;
use crate::{Model, ValueType};

impl Model {
    /// The values at which it can be cut: its inputs and what its nodes make, in running order.
    pub fn value_names(&self) -> Vec<&str> {
        let made = self.graph().nodes.iter().filter(|node| !node.is("Constant")).flat_map(Node::made);
        self.inputs().into_iter().map(|input| input.name.as_str()).chain(made).collect()
    }

    /// The part of the model from `inputs` to `outputs`, without anything that it no longer uses.
    ///
    /// An empty list keeps that side as it is. A type of [`ValueType::Unknown`] means the declared one.
    /// An old input that no new input depends on stays, if it is still needed.
    pub fn cut(&self, inputs: &[(String, ValueType)], outputs: &[(String, ValueType)]) -> Result<Self> {
        let (inputs, outputs) = (self.declare(inputs)?, self.declare(outputs)?);
        let mut proto = self.proto().clone();
        let graph = proto.graph.get_or_insert_default();
        if !outputs.is_empty() {
            graph.outputs = outputs;
        }
        let new: HashSet<&str> = inputs.iter().map(|input| input.name.as_str()).collect();
        detach(graph, &new);
        graph.prune(std::iter::empty());

        let links = Links::new(graph);
        let kept: Vec<ValueInfo> =
            graph.inputs.iter().filter(|input| links.uses(&input.name) > 0).cloned().collect();
        self.refuse_bypass(&links, &new)?;
        graph.inputs = inputs.into_iter().chain(kept).collect();
        let ends: HashSet<&str> =
            graph.inputs.iter().chain(&graph.outputs).map(|end| end.name.as_str()).collect();
        graph.value_info.retain(|info| !ends.contains(info.name.as_str()));
        proto.functions = called_functions(graph, self.functions());
        proto.training_info.clear();
        Self::from_proto(proto)
    }

    fn declare(&self, values: &[(String, ValueType)]) -> Result<Vec<ValueInfo>> {
        let graph = self.graph();
        let (defined, mut seen) = (graph.defined().collect::<HashSet<_>>(), HashSet::new());
        let declare = |(name, ty): &(String, ValueType)| {
            if !defined.contains(name.as_str()) {
                return Err(match graph.nodes.iter().find(|node| node.name == *name && !name.is_empty()) {
                    Some(node) => unknown_name("value", name, [])
                        .help(format!("that is a node; it makes `{}`", node.output(0))),
                    None => unknown_name("value", name, self.value_names()),
                });
            }
            ensure!(seen.insert(name.clone()), Input, "`{name}` is listed twice");
            let mut declared = graph.inputs.iter().chain(&graph.outputs).chain(&graph.value_info);
            let old = declared.find(|info| info.name == *name).cloned().unwrap_or_default();
            let new = ValueInfo::new(name, ty);
            Ok(ValueInfo { name: new.name, type_proto: new.type_proto.or(old.type_proto), ..old })
        };
        values.iter().map(declare).collect()
    }

    /// Refuses a cut that leaves a path from an old input around the `new` inputs that were made from it.
    fn refuse_bypass(&self, remaining: &Links, new: &HashSet<&str>) -> Result<()> {
        let whole = Links::new(self.graph());
        let earlier = whole.before(new.iter().copied());
        let is_bypass =
            |name: &&str| earlier.contains(name) && !new.contains(name) && remaining.uses(name) > 0;
        let Some(input) = self.inputs().into_iter().map(|input| input.name.as_str()).find(is_bypass) else {
            return Ok(());
        };
        let from_input = remaining.after([input]);
        let crossing =
            self.value_names().into_iter().filter(is_bypass).rfind(|name| from_input.contains(name));
        bail!(Input, "the part after the cut still needs the input `{input}`, by a path around the cut";
            "make `{}` an input too, or cut where the paths have joined", crossing.unwrap_or(input))
    }
}

/// Removes whatever defines the `new` inputs.
fn detach(graph: &mut Graph, new: &HashSet<&str>) {
    let mut names = Names::new(graph);
    graph.inputs.retain(|input| !new.contains(input.name.as_str()));
    graph.initializers.retain(|tensor| !new.contains(tensor.name.as_str()));
    graph.sparse_initializers.retain(|tensor| !new.contains(tensor.name()));
    for output in
        graph.nodes.iter_mut().flat_map(|node| &mut node.outputs).filter(|name| new.contains(name.as_str()))
    {
        *output = names.fresh(&format!("{output}/unused"));
    }
}

fn called_functions(graph: &Graph, functions: &[Function]) -> Vec<Function> {
    let mut called = HashSet::new();
    let mut waiting: Vec<&Node> = graph.nodes.iter().collect();
    while let Some(node) = waiting.pop() {
        waiting.extend(node.subgraphs().flat_map(|subgraph| &subgraph.nodes));
        if called.insert(node.callee()) {
            waiting.extend(
                functions.iter().filter(|function| node.calls(function)).flat_map(|function| &function.nodes),
            );
        }
    }
    functions.iter().filter(|function| called.contains(&function.id())).cloned().collect()
}
